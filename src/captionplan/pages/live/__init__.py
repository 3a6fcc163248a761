"""`serve`: the live page, and the JSON API behind it. See docs/serve.md."""
