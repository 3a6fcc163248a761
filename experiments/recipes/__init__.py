"""The recipes that ship, installed as `captionplan.recipes`."""
