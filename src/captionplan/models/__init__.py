"""Networks: plain modules that take tensors."""
