"""The ways in which `station train` can make a model."""
