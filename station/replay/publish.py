"""Replayed records through the journal to a broker."""

import logging
import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from datetime import UTC, datetime
from typing import Any

from station.link.sender import Link
from station.link.settings import LinkSettings, checked
from station.protocol.fields import Fields, format_time
from station.replay.listen import Result
from station.replay.outputs import Write

log = logging.getLogger(__name__)

IN_DEPLOYMENT = ("latitude", "longitude", "serial")


@contextmanager
def publisher(options: Mapping[str, Any], model_id: str) -> Iterator[Callable[[Result], AbstractContextManager[Write]]]:
    """On leaving, says what is still waiting in the journal."""
    link = Link(checked(LinkSettings, **options), live=False)

    @contextmanager
    def one_pass(result: Result) -> Iterator[Write]:
        """A pass that fails or is stopped gets no closing record, so the centre goes on counting the one before."""
        identity = {"replay": secrets.token_hex(8), "model": model_id}
        count = 0

        def send(records: Sequence[Fields]) -> None:
            nonlocal count
            assert result.deployment
            if not count:
                identity["source"] = result.deployment["source"]
                link.send(result.deployment | identity, block=True)
            for record in records:
                link.send({key: record[key] for key in record if key not in IN_DEPLOYMENT} | identity, block=True)
            count += len(records)

        yield send
        if count and result.deployment and not result.fault:
            closing = {"type": "replay", "time": result.deployment["time"], "file": result.deployment["file"]}
            link.send(closing | identity | {"records": count, "finished": format_time(datetime.now(UTC))}, block=True)

    try:
        yield one_pass
    finally:
        report = link.close()
        log.log(logging.WARNING if report.waiting else logging.INFO, "%s", report)
