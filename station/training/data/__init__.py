"""Labelled recordings, in the forms in which users have them."""
