"""The code of docs/recipes.md, which shows each of these modules whole."""
