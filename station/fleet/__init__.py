"""A fleet from a desk: keys, certificates, cards and signed updates."""
