"""`Method`, what all methods share, and one folder a paper."""
