"""Plans of words. docs/wordplan.md explains the method."""
