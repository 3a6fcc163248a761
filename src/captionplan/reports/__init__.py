"""From records to tables, figures, a page and W&B."""
