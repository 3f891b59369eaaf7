"""A survey's tables, training data, Darwin Core and the records. Only `from_database` needs an extra."""
