"""Recipes, run folders, `train` and `finetune`."""
