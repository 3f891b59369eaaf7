"""The real centre's ingest, on a thread."""

import json
import shutil
import sqlite3
import threading
from contextlib import closing, contextmanager

from station.centre.database.connection import open_database
from station.centre.ingest.subscriber import Subscriber
from station.link.settings import BrokerSettings
from tests.support.mosquitto import until


class Centre:
    def __init__(self, path, url):
        self.path, self._url = path, url

    def __enter__(self):
        self._engine, self._stop = open_database(str(self.path)), threading.Event()
        subscriber = Subscriber(self._engine, BrokerSettings(broker=self._url))
        self._thread = threading.Thread(target=subscriber.run, args=(self._stop,), daemon=True)
        self._thread.start()
        until(subscriber.subscribed.is_set)
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()
        self._engine.dispose()

    @contextmanager
    def away(self):
        self.__exit__()
        try:
            yield
        finally:
            self.__enter__()

    def lose_database(self, after_a_backup=None):
        """With a function, back the database up, call it, and then restore the backup."""
        backup = self.path.with_name("backup")
        if after_a_backup:
            with closing(sqlite3.connect(self.path)) as live, closing(sqlite3.connect(backup)) as copy:
                live.backup(copy)
            after_a_backup()
        with self.away():
            for path in self.path.parent.glob(f"{self.path.name}*"):
                path.unlink()
            if after_a_backup:
                shutil.move(backup, self.path)

    def rows(self, query):
        with closing(sqlite3.connect(self.path)) as db:
            return db.execute(query).fetchall()

    def records(self, kind=None):
        bodies = (json.loads(body) for (body,) in self.rows("SELECT body FROM records"))
        return [record for record in bodies if kind in (None, record["type"])]
