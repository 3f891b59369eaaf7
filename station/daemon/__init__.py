"""The service that listens for a season."""
