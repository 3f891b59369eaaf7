"""Keeps users' text as text in files that a spreadsheet will open."""

BYTE_ORDER_MARK = "\ufeff"  # by which a spreadsheet knows UTF-8
FORMULA_STARTS = ("=", "+", "-", "@")


def as_text(value: str) -> str:
    """The value for a CSV cell, behind an apostrophe if a spreadsheet would otherwise run it as a formula."""
    return f"'{value}" if value.startswith(("\t", "\r")) or value.lstrip().startswith(FORMULA_STARTS) else value
