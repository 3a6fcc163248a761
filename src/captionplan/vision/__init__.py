"""From photos, or other tools' feature files, to features.h5."""
