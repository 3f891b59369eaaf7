"""The database's tables. A change here needs a migration in migrations/versions. Times are seconds since 1970."""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Date,
    Double,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    text,
)

metadata = MetaData()

# SQLite numbers rows by itself only in a column declared INTEGER, which there has 64 bits.
_ROW_ID = BigInteger().with_variant(Integer, "sqlite")
IS_HISTORY = text("type IN ('clock', 'deployment')")


def _partial(name: str, *columns: str, where: str) -> Index:
    return Index(name, *columns, sqlite_where=text(where), postgresql_where=text(where))


# One row, which names this database to the broker.
centre = Table("centre", metadata, Column("id", Text, primary_key=True))

stations = Table(
    "stations",
    metadata,
    Column("station", Text, primary_key=True),
    Column("status", Text),
    Column("last_heard", Double),
    Column("health", JSON, nullable=False),
    Column("deployment", Integer),
    Column("untimed", BigInteger, nullable=False),
    Column("set_aside", BigInteger, nullable=False),
)

# `held` and `gone` are ranges of seq. The station's broker has acknowledged everything up to `sent`.
journals = Table(
    "journals",
    metadata,
    Column("station", Text, primary_key=True),
    Column("journal", Text, primary_key=True),
    Column("held", JSON, nullable=False),
    Column("gone", JSON, nullable=False),
    Column("sent", BigInteger, nullable=False),
    Column("dropped", BigInteger, nullable=False),
    Column("last_time", Text),
    Column("boot", Text),
    Column("earlier", BigInteger),
    Column("earlier_time", Text),
    Column("last_heard", Double, nullable=False),
)

# `body` is the record as sent and never changes. `time`, `deployment` and `counted` follow from other records.
records = Table(
    "records",
    metadata,
    Column("id", _ROW_ID, primary_key=True),
    Column("station", Text, nullable=False),
    Column("journal", Text, nullable=False),
    Column("seq", BigInteger, nullable=False),
    Column("type", Text, nullable=False),
    Column("label", Text),
    Column("boot", Text),
    Column("mono", Double),
    Column("source", Text),
    Column("time", Double),
    Column("deployment", Integer, nullable=False),
    Column("counted", Boolean, nullable=False),
    Column("body", Text, nullable=False),
    Index("records_identity", "station", "journal", "seq", unique=True),
    _partial("records_history", "station", where=IS_HISTORY.text),
    _partial("records_by_boot", "station", "boot", "mono", where="boot IS NOT NULL"),
    _partial("records_by_source", "source", "station", where="source IS NOT NULL"),
    _partial("calls", "id", where="label IS NOT NULL"),
    _partial("calls_by_station", "station", "id", where="label IS NOT NULL"),
    _partial("calls_by_label", "label", "id", where="label IS NOT NULL"),
    _partial("calls_by_both", "station", "label", "id", where="label IS NOT NULL"),
)

deployments = Table(
    "deployments",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("station", Text, nullable=False, index=True),
    Column("model", Text, nullable=False),
    Column("labels", Text, nullable=False),
    Column("false_rates", Text, nullable=False),
    Column("latitude", Double),
    Column("longitude", Double),
    Column("timezone", Text),
)

passes = Table(
    "passes",
    metadata,
    Column("source", Text, primary_key=True),
    Column("station", Text, primary_key=True),
    Column("replay", Text, primary_key=True),
    Column("held", BigInteger, nullable=False),
    Column("records", BigInteger),
    Column("finished", Text),
)

listening = Table(
    "listening",
    metadata,
    Column("deployment", Integer, primary_key=True),
    Column("night", Date, primary_key=True),
    Column("hour", Integer, primary_key=True),
    Column("clips", BigInteger, nullable=False),
    Column("seconds", Double, nullable=False, server_default="0"),
    Column("temperature_sum", Double, nullable=False),
    Column("temperature_clips", BigInteger, nullable=False),
    Column("noise_sum", Double, nullable=False),
    Column("noise_clips", BigInteger, nullable=False),
    Column("longest", Integer, nullable=False),
    sqlite_with_rowid=False,
)

positives = Table(
    "positives",
    metadata,
    Column("deployment", Integer, primary_key=True),
    Column("label", Text, primary_key=True),
    Column("night", Date, primary_key=True),
    Column("hour", Integer, primary_key=True),
    Column("clips", BigInteger, nullable=False),
    sqlite_with_rowid=False,
)

reviews = Table(
    "reviews",
    metadata,
    Column("station", Text, primary_key=True),
    Column("label", Text, primary_key=True),
    Column("night", Date, primary_key=True),
    Column("verdict", Text, nullable=False),
    Column("time", Double, nullable=False),
)

set_aside = Table(
    "set_aside",
    metadata,
    Column("id", _ROW_ID, primary_key=True),
    Column("station", Text, nullable=False, index=True),
    Column("received", Double, nullable=False),
    Column("topic", Text, nullable=False),
    Column("reason", Text, nullable=False),
    Column("excerpt", Text, nullable=False),
)
