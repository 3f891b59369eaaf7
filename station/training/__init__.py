"""Data sets, recipes, evaluation and studies."""
