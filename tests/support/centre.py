"""The centre as a process, a browser to look at it, and a simulated fleet to fill it."""

import json
import subprocess
from contextlib import contextmanager
from datetime import UTC, datetime

from station.centre.database.connection import open_database, sole_writer
from station.centre.export.formats import export
from station.centre.export.from_database import database_source
from station.centre.ingest.ingestor import Ingestor, Message
from station.link import wire
from station.protocol import topics
from station.protocol.fields import format_time
from tests.support import STATION
from tests.support.records import deployment

MIDWIFE, NATTERJACK = "Alytes obstetricans", "Epidalea calamita"

# When records arrive, unless a test says otherwise: after any date that the made-up ones have.
LATER = datetime(2040, 1, 1, tzinfo=UTC).timestamp()


class CentreProcess:
    def __init__(self, database, *options):
        self._command = [*STATION, "centre", "--db", str(database), "--port", "0", *map(str, options)]

    def start(self):
        self.process = subprocess.Popen(self._command, stdout=subprocess.PIPE, text=True)
        lines = [self.process.stdout.readline() for _ in range(3)]
        assert all(lines), "the centre did not start"
        self.address, self.broker = lines[0].split()[1], lines[1].split()[1]
        return self

    def kill(self):
        self.process.kill()
        self.process.communicate()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        if self.process.returncode is None:
            self.kill()


@contextmanager
def opened_ingestor(database, **options):
    """An Ingestor, and the engine through which to read what it commits."""
    engine = open_database(str(database))
    try:
        with sole_writer(engine) as connection:
            yield Ingestor(connection, **{"clock": lambda: LATER} | options), engine
    finally:
        engine.dispose()


def messages(records, station="pond", journal="0000aaaa", first=1, encoding="json"):
    identity = {"station": station, "journal": journal}
    return [
        Message(*wire.encode(record | identity | {"seq": seq}, encoding)) for seq, record in enumerate(records, first)
    ]


def clock_record(boot, mono, offset, clock_set):
    time = format_time(datetime.fromtimestamp(mono + offset, UTC))
    return {"type": "clock", "time": time, "boot": boot, "mono": mono, "clock_set": clock_set, "offset": offset}


def notice(kind, station="pond", retained=False, **fields):
    return Message(topics.topic(station, kind), json.dumps(fields).encode(), retained)


def one_pass(replay, day, records, source="abc:1"):
    """The records of one replay of a recording, which finished on that `day` of May."""
    identity = {"source": source, "replay": replay, "file": "pond/a.wav"}
    closing = {"type": "replay", "time": None, "records": len(records), "finished": f"2027-05-{day:02}T12:00:00.000Z"}
    live = ("boot", "mono", "clock_set")
    return [{k: v for k, v in one.items() if k not in live} | identity for one in [deployment(), *records, closing]]


def exported(engine, **options):
    with engine.connect() as connection:
        return [
            json.loads(line) for line in b"".join(export(database_source(connection), "jsonl", **options)).splitlines()
        ]
