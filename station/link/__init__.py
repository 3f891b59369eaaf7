"""From records to the broker, losing none."""
