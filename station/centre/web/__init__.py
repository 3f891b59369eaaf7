"""The centre's pages and its JSON API."""
