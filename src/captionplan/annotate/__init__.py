"""What is worked out from captions once, before training."""
