"""Samples in: microphones, files and resampling."""
