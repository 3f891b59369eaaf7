"""Replayed records through the journal to a broker."""

import logging
import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from station.link.sender import Link
from station.link.settings import LinkSettings, checked
from station.protocol.fields import format_time
from station.protocol.records import Detected, ReplayRecord
from station.replay.listen import Result
from station.replay.outputs import Write

log = logging.getLogger(__name__)


@contextmanager
def publisher(options: Mapping[str, Any]) -> Iterator[Callable[[Result], AbstractContextManager[Write]]]:
    """On leaving, says what is still waiting in the journal."""
    link = Link(checked(LinkSettings, **options), live=False)

    @contextmanager
    def one_pass(result: Result) -> Iterator[Write]:
        """A pass that fails or is stopped gets no closing record, so the centre goes on counting the one before."""
        replay, count = secrets.token_hex(8), 0
        identity: dict[str, Any] = {"replay": replay, "latitude": None, "longitude": None, "serial": None}

        def send(records: Sequence[Detected]) -> None:
            nonlocal count
            if not count and result.deployment:
                identity["source"] = result.deployment.source
                link.send(replace(result.deployment, replay=replay), block=True)
            for record in records:
                link.send(replace(record, **identity), block=True)
            count += len(records)

        yield send
        if count and (opening := result.deployment) and not result.fault:
            identity |= {"time": opening.time, "file": opening.file, "model": opening.model}
            link.send(ReplayRecord(records=count, finished=format_time(datetime.now(UTC)), **identity), block=True)

    try:
        yield one_pass
    finally:
        report = link.close()
        log.log(logging.WARNING if report.waiting else logging.INFO, "%s", report)
