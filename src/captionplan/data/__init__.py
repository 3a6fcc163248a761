"""From caption files to a dataset, and from a dataset to batches."""
