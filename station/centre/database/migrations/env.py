"""Alembic's entry point. Revisions are numbered 1, 2, ...: the database's format version."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], render_as_batch=True)
context.run_migrations()
