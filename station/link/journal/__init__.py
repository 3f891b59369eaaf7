"""The station's store of records."""
