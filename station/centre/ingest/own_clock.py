"""A centre with no battery for its clock can start days behind, and take good records for ones from the future."""

import time
from collections.abc import Callable

from sqlalchemy import ColumnElement, Connection, func, select

from station.centre.database.tables import excerpts, records

_LEAST_STEP_SECONDS = 3600


class OwnClock:
    """Gives times of arrival, and mends those that it gave before it was set."""

    def __init__(self, connection: Connection, read: Callable[[], float]) -> None:
        self._connection = connection
        self.read = read
        self._offset = read() - time.monotonic()
        self._first_record = connection.scalar(select(func.max(records.c.id))) or 0
        self._first_excerpt = connection.scalar(select(func.max(excerpts.c.id))) or 0

    def step(self) -> float:
        """Seconds by which the clock has been put forward since the last call, or 0."""
        before, self._offset = self._offset, self.read() - time.monotonic()
        return self._offset - before if self._offset - before > _LEAST_STEP_SECONDS else 0

    def mend(self, step: float) -> None:
        ahead = (records.c.type == "clock") & (records.c.time > records.c.received + _LEAST_STEP_SECONDS)
        mistimed = self._stored_since_start() & (records.c.time.is_(None) | ahead)
        self._connection.execute(records.update().where(mistimed).values(received=records.c.received + step))
        mistimed = (excerpts.c.id > self._first_excerpt) & excerpts.c.time.is_(None)
        self._connection.execute(excerpts.update().where(mistimed).values(received=excerpts.c.received + step))

    def untimed(self) -> ColumnElement[bool]:
        """The records that `mend` may have given a time."""
        return self._stored_since_start() & records.c.time.is_(None)

    def _stored_since_start(self) -> ColumnElement[bool]:
        return (records.c.id > self._first_record) & records.c.boot.is_not(None)
