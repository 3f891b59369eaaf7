"""From memory cards to a survey: a database to review, tables and a report."""
