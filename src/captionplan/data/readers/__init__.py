"""The files that users bring: captions, objects, plans and scene graphs."""
