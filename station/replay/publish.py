"""Replayed records through the journal to a broker."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from station.link.sender import Link
from station.link.settings import LinkSettings, checked
from station.protocol.records import Record
from station.replay.listen import Pass, Result
from station.replay.outputs import Sink, Write

log = logging.getLogger(__name__)


@contextmanager
def publisher(options: Mapping[str, Any]) -> Iterator[Sink]:
    """On leaving, says what is still waiting in the journal."""
    link = Link(checked(LinkSettings, **options), live=False)

    def send(records: Iterable[Record]) -> None:
        for record in records:
            link.send(record, block=True)

    @contextmanager
    def one_pass(result: Result) -> Iterator[Write]:
        hearing = Pass(result)
        yield lambda batch: send(hearing.records(batch))
        send(hearing.closing())

    try:
        yield one_pass
    finally:
        _close(link)


def send_again(options: Mapping[str, Any]) -> bool:
    """Send all that the journal holds, as for a centre that has lost its database. False if some of it still waits."""
    return _close(Link(checked(LinkSettings, **options), live=False, resend=True))


def _close(link: Link) -> bool:
    report = link.close()
    log.log(logging.WARNING if report.waiting else logging.INFO, "%s", report)
    return not report.waiting
