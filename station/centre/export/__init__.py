"""Records as CSV or JSON Lines, and calling nights as a Darwin Core Archive. Only `from_database` needs an extra."""
