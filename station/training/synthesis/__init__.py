"""Synthetic scenes to train on."""
