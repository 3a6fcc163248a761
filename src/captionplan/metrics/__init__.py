"""Scores. Those of captions need only numpy, and those that training accumulates are torchmetrics classes."""
