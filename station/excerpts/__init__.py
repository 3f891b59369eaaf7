"""The sound around calls: which calls to keep, keeping speech out, and compressing it."""
