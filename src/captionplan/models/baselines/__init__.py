"""The captioners that the two papers compare with."""
