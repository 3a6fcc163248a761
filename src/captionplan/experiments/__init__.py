"""From models to records, and from records to tables: `evaluate`, `score`, `compare` and `study`."""
