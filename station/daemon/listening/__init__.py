"""When the station listens, and what it makes of the sound."""
