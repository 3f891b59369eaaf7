"""The centre's tables, their migrations and the queries on them."""
