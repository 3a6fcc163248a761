"""Caption files, one reader a format."""
