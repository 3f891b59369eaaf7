"""Recordings: their samples, and what their recorders say of them."""
