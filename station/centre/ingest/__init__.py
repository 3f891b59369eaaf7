"""From messages to rows of the database."""
