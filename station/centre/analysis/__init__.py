"""From records to nights and seasons."""
