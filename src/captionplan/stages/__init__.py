"""One LightningModule a file: a loss, its metrics and its optimiser."""
