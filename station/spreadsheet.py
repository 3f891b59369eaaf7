"""Keeps users' text as text in files that a spreadsheet will open."""

FORMULA_STARTS = ("=", "+", "-", "@")


def as_text(value: str) -> str:
    """The value for a CSV cell, behind an apostrophe if a spreadsheet would otherwise run it as a formula."""
    return f"'{value}" if value.startswith(("\t", "\r")) or value.lstrip().startswith(FORMULA_STARTS) else value
