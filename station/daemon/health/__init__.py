"""How the station is doing."""
