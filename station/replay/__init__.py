"""From files to records, and the formats in which they are written."""
