"""Records a second that `station centre` stores from 500 simulated stations, through a real Mosquitto.

    python -m benchmarks.centre_intake [--postgres] [--records N]

Each station has its own connection and publishes with QoS 1. The clock stops when `stored` has confirmed every record.
The broker queues as many messages as deploy/mosquitto.conf lets it.
"""

import argparse
import json
import os
import socket
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from sqlalchemy import func, select

from station.centre.database.connection import open_database
from station.centre.database.tables import records
from tests.support.centre import CentreProcess, messages
from tests.support.mosquitto import Mosquitto, Subscriber, until
from tests.support.postgres import Postgres
from tests.support.records import call, clip, deployment

STATIONS = 500
TURN = 5  # Records that a station sends before the next one's turn.
MOST_UNCONFIRMED = 60_000
MUST = 3000


def field(text):
    return len(text).to_bytes(2) + text.encode()


def packet(kind, body):
    """By hand, so that the stations cost this machine next to nothing."""
    length = [len(body)] if len(body) < 128 else [len(body) % 128 + 128, len(body) // 128]
    return bytes([kind, *length]) + body


def turns(station, count, encoding):
    made = [deployment(), *((call, clip)[number % 2](5 * number) for number in range(count - 1))]
    # The centre puts a record from the future on no night, which is less work.
    made = [record | {"time": record["time"].replace("2027", "2025")} for record in made]
    sent = messages(made, station, encoding=encoding)
    packets = [packet(0x32, field(topic) + i.to_bytes(2) + payload) for i, (topic, payload, *_) in enumerate(sent, 1)]
    return [b"".join(packets[start : start + TURN]) for start in range(0, count, TURN)]


class Confirmations(Subscriber):
    def __init__(self, port):
        self.through = {}
        super().__init__(port, "anuran/v1/+/stored")

    def receive(self, topic, payload):
        if "through" in (answer := json.loads(payload)):
            self.through[topic] = answer["through"]

    @property
    def total(self):
        return sum(list(self.through.values()))


def cpu_seconds(pid):
    return sum(map(int, Path(f"/proc/{pid}/stat").read_text().split()[13:15])) / os.sysconf("SC_CLK_TCK")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--postgres", action="store_true")
    parser.add_argument("--records", type=int, default=300_000)
    parser.add_argument("--encoding", choices=["json", "compact"], default="json")
    options = parser.parse_args()
    each = options.records // STATIONS
    total = each * STATIONS
    scripts = {f"pond{number}": turns(f"pond{number}", each, options.encoding) for number in range(STATIONS)}

    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        database = stack.enter_context(Postgres()).new_database() if options.postgres else str(folder / "centre.db")
        broker = stack.enter_context(Mosquitto(folder, "max_queued_messages 1000000"))
        confirmed = stack.enter_context(Confirmations(broker.port))
        centre = stack.enter_context(CentreProcess(database, "--broker", broker.url))
        hello = json.dumps({"status": "online", "journal": "0000aaaa"})
        broker.publish("anuran/v1/pond0/status", hello, retain=True)
        until(lambda: confirmed.through)
        links = [stack.enter_context(socket.create_connection(("127.0.0.1", broker.port))) for _ in scripts]
        for link, station in zip(links, scripts, strict=True):
            link.sendall(packet(0x10, field("MQTT") + b"\x04\x02\x00\x00" + field(station)))
            assert link.recv(4) == b"\x20\x02\x00\x00"

        began, cpu = time.perf_counter(), cpu_seconds(centre.process.pid)
        for number, turn in enumerate(zip(*scripts.values(), strict=True)):
            until(lambda sent=number * TURN * STATIONS: sent - confirmed.total < MOST_UNCONFIRMED, 300)
            for link, data in zip(links, turn, strict=True):
                link.sendall(data)
        until(lambda: confirmed.total == total, 300)
        seconds, cpu = time.perf_counter() - began, cpu_seconds(centre.process.pid) - cpu
        with open_database(database).connect() as connection:
            assert connection.scalar(select(func.count()).select_from(records)) == total

    print(f"{total:,} records from {STATIONS} stations into {'PostgreSQL' if options.postgres else 'SQLite'}")
    print(f"{total / seconds:,.0f} records a second; the centre took {1e6 * cpu / total:.0f} µs of CPU for each")
    sys.exit(total / seconds < MUST)


if __name__ == "__main__":
    main()
