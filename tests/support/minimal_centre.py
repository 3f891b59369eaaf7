"""The least that a centre must do, written from the protocol page: hold each record once and publish `stored`."""

import json
import threading
from collections import defaultdict

from station.link import wire
from station.protocol import topics
from tests.support.mosquitto import Subscriber


class MinimalCentre(Subscriber):
    """`held` maps journal and seq to a record. `conflicts` lists records that came again with other content."""

    def __init__(self, port, station="pond", every=0.1, keepalive=60):
        self.held = defaultdict(dict)
        self.count = self.repeats = self.healths = 0
        self.conflicts = []
        self._prefix = f"anuran/v1/{station}/"
        self._layouts = {}
        self._sent = defaultdict(int)
        self._through = defaultdict(int)
        self._changed = set()
        self._lock = threading.Lock()
        self._done = threading.Event()
        super().__init__(port, self._prefix + "+", keepalive=keepalive)
        self._thread = threading.Thread(target=self._answer_every, args=(every,), daemon=True)
        self._thread.start()

    def records(self):
        with self._lock:
            return [record for journal in self.held.values() for _, record in sorted(journal.items())]

    def receive(self, topic, payload):
        kind = topic.removeprefix(self._prefix)
        with self._lock:
            if kind in ("health", "status"):
                self.healths += kind == "health"
                notice = json.loads(payload)
                if journal := notice.get("journal"):
                    self._sent[journal] = notice.get("last_seq", 0) - notice.get("backlog", 0)
                    self._changed.add(journal)
            elif kind == "check":
                self.client.publish(self._prefix + "stored", payload)
            elif kind not in topics.NOT_RECORDS:
                self._hold(topic, payload)

    def answer(self):
        with self._lock:
            for journal in list(self._changed):
                stored = self._stored(journal)
                self.client.publish(self._prefix + "stored", json.dumps(stored), retain=True)
                if not stored["missing"]:
                    self._changed.discard(journal)

    def _hold(self, topic, payload):
        try:
            record = wire.decode(topic, payload, self._layouts)
        except wire.UnknownLayout:
            return
        if record["type"] == "deployment":
            self._layouts.update([wire.layout(record)])
        first = self.held[record["journal"]].setdefault(record["seq"], record)
        self.count += first is record
        self.repeats += first is not record
        if first != record:
            self.conflicts.append(record)
        self._changed.add(record["journal"])

    def _stored(self, journal):
        held = self.held[journal]
        while self._through[journal] + 1 in held:
            self._through[journal] += 1
        through, last = self._through[journal], max(held, default=0)
        missing = []
        for seq in range(through + 1, max(last, self._sent[journal]) + 1):
            if seq not in held:
                if missing and missing[-1][1] == seq - 1:
                    missing[-1][1] = seq
                else:
                    missing.append([seq, seq])
        newest = {"last": last, "last_time": held[last]["time"]} if held else {}
        return {"journal": journal, "through": through, "missing": missing[:1000], **newest}

    def _answer_every(self, seconds):
        while not self._done.wait(seconds):
            self.answer()

    def __exit__(self, *error):
        self._done.set()
        self._thread.join()
        super().__exit__(*error)
