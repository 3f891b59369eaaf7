"""Listening in seconds, and a false rate for each label. What follows from the records is worked out afterwards."""

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"


def upgrade() -> None:
    for table in "listening", "positives", "setups":
        op.execute(f"DELETE FROM {table}")
    for table in "listening", "positives", "records", "stations":
        op.execute(f"ALTER TABLE {table} RENAME COLUMN setup TO deployment")
    op.add_column("listening", sa.Column("seconds", sa.Double, nullable=False, server_default="0"))
    op.drop_table("setups")
    op.create_table(
        "deployments",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("station", sa.Text, nullable=False, index=True),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("model", "labels", "false_rates")),
        *(sa.Column(name, sa.Double) for name in ("latitude", "longitude")),
        sa.Column("timezone", sa.Text),
    )
