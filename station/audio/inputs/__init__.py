"""Live sound, handed to the detector's thread through a ring buffer."""
