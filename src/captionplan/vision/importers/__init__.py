"""Other tools' feature files, one reader a format."""
