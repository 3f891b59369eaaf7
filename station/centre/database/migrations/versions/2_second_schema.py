"""Sites, excerpts, reviews of calls, and tallies by seconds and by score.

What cannot be worked out again waits in tables named old_*, for station.centre.ingest.upgrade.
"""

import secrets

import sqlalchemy as sa
from alembic import op
from sqlalchemy import JSON, BigInteger, Boolean, Column, Date, Double, Integer, LargeBinary, Text

revision = "2"
down_revision = "1"

_ROW_ID = BigInteger().with_variant(Integer, "sqlite")


def _key(name: str, kind: type) -> Column:
    return Column(name, kind, primary_key=True, autoincrement=False)


def _required(kind: type, *names: str) -> list[Column]:
    return [Column(name, kind, nullable=False) for name in names]


def _optional(kind: type, *names: str) -> list[Column]:
    return [Column(name, kind) for name in names]


def _partial(name: str, *columns: str, where: str) -> sa.Index:
    return sa.Index(name, *columns, sqlite_where=sa.text(where), postgresql_where=sa.text(where))


def upgrade() -> None:
    identity = op.get_bind().scalar(sa.text("SELECT id FROM centre"))
    for name in "centre", "setups", "passes", "listening", "positives":
        op.drop_table(name)
    for index in sa.inspect(op.get_bind()).get_indexes("records"):
        op.drop_index(str(index["name"]))
    for name in "records", "stations", "journals", "reviews":
        op.rename_table(name, f"old_{name}")
    _create_tables()
    row = {"id": identity, "secret": secrets.token_hex(32)}
    op.get_bind().execute(sa.text("INSERT INTO centre (id, secret, commits) VALUES (:id, :secret, 0)"), row)


def _create_tables() -> None:
    op.create_table("centre", _key("id", Text), *_required(Text, "secret"), *_required(BigInteger, "commits"))
    op.create_table(
        "stations",
        _key("station", Text),
        *_optional(Text, "status", "update_pushed", "update_report"),
        *_optional(Double, "last_heard", "health_time", "clashed"),
        *_required(JSON, "health", "needs", "journals"),
        *_optional(Integer, "deployment"),
        *_required(BigInteger, "untimed", "set_aside"),
    )
    op.create_table(
        "journals",
        _key("station", Text),
        _key("journal", Text),
        *_required(JSON, "held", "gone", "boots"),
        *_required(BigInteger, "sent", "made", "dropped", "reused", "records", "backlog", "lost"),
        *_optional(Text, "last_time", "boot", "earlier_time"),
        *_optional(BigInteger, "earlier"),
        *_required(Double, "last_heard"),
    )
    op.create_table(
        "sites",
        Column("id", Integer, primary_key=True),
        Column("name", Text, nullable=False, unique=True),
        *_required(Text, "stem", "station"),
        *_optional(Double, "latitude", "longitude"),
        *_optional(Text, "timezone"),
        *_required(BigInteger, "revision"),
    )
    op.create_table(
        "deployments",
        Column("id", Integer, primary_key=True),
        Column("station", Text, nullable=False, index=True),
        Column("site", Integer, index=True),
        *_required(Text, "model", "labels", "false_rates", "thresholds"),
        *_optional(Double, "latitude", "longitude"),
        *_optional(Text, "timezone", "site_name"),
    )
    op.create_table(
        "records",
        Column("id", _ROW_ID, primary_key=True),
        *_required(Text, "station", "journal", "type"),
        *_required(BigInteger, "seq"),
        *_optional(Text, "label", "call", "boot", "recording"),
        *_optional(Double, "score", "mono", "time"),
        *_required(Double, "received"),
        *_required(Integer, "deployment"),
        *_required(Boolean, "counted"),
        *_required(Text, "body"),
        sa.Index("records_identity", "station", "journal", "seq"),
        _partial("records_history", "station", where="type IN ('clock', 'deployment') AND recording IS NULL"),
        _partial("records_by_boot", "station", "boot", "mono", where="boot IS NOT NULL"),
        _partial("records_by_recording", "recording", "station", where="recording IS NOT NULL"),
        _partial("calls", "id", where="label IS NOT NULL"),
        _partial("calls_by_id", "call", where="call IS NOT NULL"),
        _partial("calls_by_station", "station", "id", where="label IS NOT NULL"),
        _partial("calls_by_label", "label", "id", where="label IS NOT NULL"),
        _partial("calls_by_both", "station", "label", "id", where="label IS NOT NULL"),
        _partial("calls_by_time", "deployment", "label", "time", where="label IS NOT NULL"),
    )
    op.create_table(
        "passes",
        _key("recording", Text),
        _key("station", Text),
        _key("replay", Text),
        *_required(Text, "channel", "labels", "outdone", "recorder", "file", "name"),
        *_required(BigInteger, "held", "placed"),
        *_optional(BigInteger, "records"),
        *_optional(Text, "finished", "serial"),
        *_optional(Double, "start"),
        *_required(Double, "seconds"),
        *_required(Integer, "deployment", "site"),
        *_required(Boolean, "exact", "counted"),
        sa.Index("passes_by_name", "station", "name"),
        sa.Index("passes_by_time", "site", "start"),
        sa.Index("passes_by_recorder", "station", "recorder", "placed"),
    )
    op.create_table(
        "listening",
        _key("deployment", Integer),
        _key("night", Date),
        _key("hour", Integer),
        *_required(Double, "seconds", "temperature_sum", "noise_sum"),
        *_required(BigInteger, "clips", "temperature_clips", "noise_clips"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "positives",
        _key("deployment", Integer),
        _key("label", Text),
        _key("night", Date),
        _key("hour", Integer),
        *_required(BigInteger, "clips", "calls"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "detections",
        _key("deployment", Integer),
        _key("label", Text),
        _key("night", Date),
        _key("band", Integer),
        *_required(BigInteger, "clips", "calls"),
        *_required(Double, "best"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "pitches",
        _key("deployment", Integer),
        _key("label", Text),
        _key("night", Date),
        _key("band", Integer),
        *_required(BigInteger, "calls", "hz_sum"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "undated_listening",
        _key("deployment", Integer),
        *_required(Double, "seconds"),
        *_required(BigInteger, "clips"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "undated_detections",
        _key("deployment", Integer),
        _key("label", Text),
        _key("band", Integer),
        *_required(BigInteger, "clips", "calls"),
        *_required(Double, "best"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "excerpts",
        Column("id", _ROW_ID, primary_key=True),
        *_required(Text, "station", "call", "label"),
        *_optional(Text, "boot", "recording"),
        *_required(Integer, "deployment", "bytes"),
        *_optional(Double, "time"),
        *_optional(Date, "night"),
        *_optional(Integer, "peak_hz"),
        *_required(Double, "score", "lead", "seconds", "received"),
        *_required(Boolean, "counted"),
        *_required(Text, "body"),
        sa.Index("excerpts_identity", "call", "station", unique=True),
        sa.Index("excerpts_by_night", "deployment", "label", "night", "score"),
        _partial("excerpts_by_boot", "station", "boot", where="boot IS NOT NULL"),
        _partial("excerpts_by_recording", "recording", "station", where="recording IS NOT NULL"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "sounds",
        Column("excerpt", _ROW_ID, primary_key=True, autoincrement=False),
        *_required(LargeBinary, "audio"),
    )
    op.create_table(
        "reviews",
        Column("id", _ROW_ID, primary_key=True),
        Column("excerpt", BigInteger, index=True),
        Column("site", Integer, index=True),
        *_optional(Date, "night"),
        *_required(Text, "label", "verdict", "reviewer"),
        *_optional(Text, "heard"),
        *_optional(Integer, "positive"),
        *_required(Double, "time"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "alerts",
        Column("id", _ROW_ID, primary_key=True),
        *_required(Text, "service", "title", "body"),
        *_required(Double, "created"),
        *_optional(Double, "sent"),
        sa.Index("alerts_by_service", "service", "sent"),
    )
    op.create_table("alert_states", _key("subject", Text), *_required(Text, "state"))
