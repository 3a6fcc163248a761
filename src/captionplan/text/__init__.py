"""Words: tokens, casing, lemmas, trees, and the text of a file."""
