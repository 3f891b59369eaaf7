"""Every station's records in one place."""
