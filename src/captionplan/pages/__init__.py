"""All that a browser shows: the live page, the gallery, judging and the report."""
