"""Updates in: fetching a pushed model, and keeping what was taken."""
