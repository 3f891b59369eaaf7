"""From features to calls and clip votes."""
