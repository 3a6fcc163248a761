"""The stages that any method may use. Each is a loss, its metrics and its optimiser."""
