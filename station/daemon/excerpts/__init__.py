"""The sound around calls, kept so that a person can check them."""
