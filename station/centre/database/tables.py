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
    LargeBinary,
    MetaData,
    Table,
    Text,
    text,
)

metadata = MetaData()

# SQLite numbers rows by itself only in a column declared INTEGER, which there has 64 bits.
_ROW_ID = BigInteger().with_variant(Integer, "sqlite")
IS_HISTORY = text("type IN ('clock', 'deployment') AND recording IS NULL")


def _partial(name: str, *columns: str, where: str) -> Index:
    return Index(name, *columns, sqlite_where=text(where), postgresql_where=text(where))


def _key(name: str, kind: type) -> Column:
    return Column(name, kind, primary_key=True, autoincrement=False)


def _required(kind: type, *names: str) -> list[Column]:
    return [Column(name, kind, nullable=False) for name in names]


def _optional(kind: type, *names: str) -> list[Column]:
    return [Column(name, kind) for name in names]


# One row. `id` names this database to the broker, and `secret` keys what must not be guessed, such as a published
# site's id. `commits` lets a running centre see that the database was put back to an earlier state.
centre = Table("centre", metadata, _key("id", Text), *_required(Text, "secret"), *_required(BigInteger, "commits"))

# See StationState.
stations = Table(
    "stations",
    metadata,
    _key("station", Text),
    *_optional(Text, "status", "update_pushed", "update_report"),
    *_optional(Double, "last_heard", "health_time", "clashed"),
    *_required(JSON, "health", "needs", "journals"),
    *_optional(Integer, "deployment"),
    *_required(BigInteger, "untimed", "set_aside"),
)

# See ReceivedRanges. `records`, `backlog` and `lost` follow from the rest.
journals = Table(
    "journals",
    metadata,
    _key("station", Text),
    _key("journal", Text),
    *_required(JSON, "held", "gone", "boots"),
    *_required(BigInteger, "sent", "made", "dropped", "reused", "records", "backlog", "lost"),
    *_optional(Text, "last_time", "boot", "earlier_time"),
    *_optional(BigInteger, "earlier"),
    *_required(Double, "last_heard"),
)

# `stem` is the name without its number, and `station` the first to listen there. `revision` grows whenever the site's
# tallies or excerpts change. A site whose recordings have all moved to another stays here, with no tallies.
sites = Table(
    "sites",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("name", Text, nullable=False, unique=True),
    *_required(Text, "stem", "station"),
    *_optional(Double, "latitude", "longitude"),
    *_optional(Text, "timezone"),
    *_required(BigInteger, "revision"),
)

# See Deployment. `labels`, `false_rates` and `thresholds` are JSON lists in the same order.
deployments = Table(
    "deployments",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("station", Text, nullable=False, index=True),
    Column("site", Integer, index=True),
    *_required(Text, "model", "labels", "false_rates", "thresholds"),
    *_optional(Double, "latitude", "longitude"),
    *_optional(Text, "timezone", "site_name"),
)

# `body` is the record as sent and never changes. `time`, `deployment` and `counted` follow from other records.
# `label`, `call` (its id) and `score` are set on calls alone.
records = Table(
    "records",
    metadata,
    Column("id", _ROW_ID, primary_key=True),
    *_required(Text, "station", "journal", "type"),
    *_required(BigInteger, "seq"),
    *_optional(Text, "label", "call", "boot", "recording"),
    *_optional(Double, "score", "mono", "time"),
    *_required(Double, "received"),
    *_required(Integer, "deployment"),
    *_required(Boolean, "counted"),
    *_required(Text, "body"),
    Index("records_identity", "station", "journal", "seq"),
    _partial("records_history", "station", where=IS_HISTORY.text),
    _partial("records_by_boot", "station", "boot", "mono", where="boot IS NOT NULL"),
    _partial("records_by_recording", "recording", "station", where="recording IS NOT NULL"),
    _partial("calls", "id", where="label IS NOT NULL"),
    _partial("calls_by_id", "call", where="call IS NOT NULL"),
    _partial("calls_by_station", "station", "id", where="label IS NOT NULL"),
    _partial("calls_by_label", "label", "id", where="label IS NOT NULL"),
    _partial("calls_by_both", "station", "label", "id", where="label IS NOT NULL"),
    _partial("calls_by_time", "deployment", "label", "time", where="label IS NOT NULL"),
)

# See Pass. `placed` numbers the passes in the order in which they were given their site.
passes = Table(
    "passes",
    metadata,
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
    Index("passes_by_name", "station", "name"),
    Index("passes_by_time", "site", "start"),
    Index("passes_by_recorder", "station", "recorder", "placed"),
)

# The tallies: see Tally. They hold counted records alone, and no row whose counts are all 0.
listening = Table(
    "listening",
    metadata,
    _key("deployment", Integer),
    _key("night", Date),
    _key("hour", Integer),
    *_required(Double, "seconds", "temperature_sum", "noise_sum"),
    *_required(BigInteger, "clips", "temperature_clips", "noise_clips"),
    sqlite_with_rowid=False,
)

positives = Table(
    "positives",
    metadata,
    _key("deployment", Integer),
    _key("label", Text),
    _key("night", Date),
    _key("hour", Integer),
    *_required(BigInteger, "clips", "calls"),
    sqlite_with_rowid=False,
)

detections = Table(
    "detections",
    metadata,
    _key("deployment", Integer),
    _key("label", Text),
    _key("night", Date),
    _key("band", Integer),
    *_required(BigInteger, "clips", "calls"),
    *_required(Double, "best"),
    sqlite_with_rowid=False,
)

pitches = Table(
    "pitches",
    metadata,
    _key("deployment", Integer),
    _key("label", Text),
    _key("night", Date),
    _key("band", Integer),
    *_required(BigInteger, "calls", "hz_sum"),
    sqlite_with_rowid=False,
)

undated_listening = Table(
    "undated_listening",
    metadata,
    _key("deployment", Integer),
    *_required(Double, "seconds"),
    *_required(BigInteger, "clips"),
    sqlite_with_rowid=False,
)

undated_detections = Table(
    "undated_detections",
    metadata,
    _key("deployment", Integer),
    _key("label", Text),
    _key("band", Integer),
    *_required(BigInteger, "clips", "calls"),
    *_required(Double, "best"),
    sqlite_with_rowid=False,
)

# `body` is the call's record, and `lead` the seconds of sound before the call. `deployment`, `time`, `night` and
# `counted` follow from other records. An id is never used twice.
excerpts = Table(
    "excerpts",
    metadata,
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
    Index("excerpts_identity", "call", "station", unique=True),
    Index("excerpts_by_night", "deployment", "label", "night", "score"),
    _partial("excerpts_by_boot", "station", "boot", where="boot IS NOT NULL"),
    _partial("excerpts_by_recording", "recording", "station", where="recording IS NOT NULL"),
    sqlite_autoincrement=True,
)

# Ogg Opus.
sounds = Table(
    "sounds",
    metadata,
    Column("excerpt", _ROW_ID, primary_key=True, autoincrement=False),
    *_required(LargeBinary, "audio"),
)

# Of a call (`excerpt`) or of a night (`site` and `night`). The newest row for either is the one that stands.
reviews = Table(
    "reviews",
    metadata,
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

# Each alert for each service, until it is `sent`; and what was last said of each subject.
alerts = Table(
    "alerts",
    metadata,
    Column("id", _ROW_ID, primary_key=True),
    *_required(Text, "service", "title", "body"),
    *_required(Double, "created"),
    *_optional(Double, "sent"),
    Index("alerts_by_service", "service", "sent"),
)

alert_states = Table("alert_states", metadata, _key("subject", Text), *_required(Text, "state"))

set_aside = Table(
    "set_aside",
    metadata,
    Column("id", _ROW_ID, primary_key=True),
    Column("station", Text, nullable=False, index=True),
    *_required(Double, "received"),
    *_required(Text, "topic", "reason", "excerpt"),
)
