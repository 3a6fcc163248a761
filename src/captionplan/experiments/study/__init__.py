"""`study`: rows of recipes, trained under several seeds and evaluated."""
