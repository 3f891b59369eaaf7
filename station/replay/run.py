"""A whole replay: recordings in, through one or many detectors, to documents and the link."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from station.errors import StationError
from station.protocol.records import Record
from station.replay.formats import Layout, at_least
from station.replay.inputs import Input, find_inputs
from station.replay.listen import Pass, Result, listen
from station.replay.outputs import Folder, Sink, document
from station.replay.packing import Runner, packed, unpacked
from station.replay.progress import Tally
from station.replay.settings import Settings

# Less sound than this is heard in the time that a worker takes to start: by fork on Linux, and elsewhere afresh.
BYTES_A_WORKER = 1_000_000 if sys.platform == "linux" else 30_000_000
MAX_WINDOWS_WORKERS = 61


class Output(NamedTuple):
    """No `path` means standard output. `min_score` and `calls_only` do not change what is sent to a broker."""

    form: str
    path: Path | None = None
    is_folder: bool = False
    min_score: float = 0.0
    calls_only: bool = False


def replay(
    paths: Sequence[Path],
    settings: Settings,
    output: Output,
    link: Mapping[str, Any] | None = None,
    jobs: int | None = None,
    cluster: str | None = None,
) -> int:
    """Returns how many inputs failed. Each has been named in the log, and has stopped no other."""
    tally = Tally()
    inputs = find_inputs(paths, tally.fault)
    if not inputs:
        return tally.failed
    if output.form == "audacity" and len(inputs) > 1 and not output.is_folder:
        raise StationError("An Audacity track belongs to one recording. For several, give a folder: --output results/")
    if settings.plot and settings.plot.suffix.lower() == ".png" and len(inputs) > 1:
        raise StationError("A picture shows one recording. For several, give a folder: --plot plots/")
    bands = settings.model().bands_hz
    layout = Layout({label: bands[label] for label in settings.labels}, settings.channel, output.calls_only)

    with ExitStack() as closing:
        run = closing.enter_context(_runner(inputs, replace(settings, identify=bool(link)), tally, jobs, cluster))
        folder = publish = None
        texts = [*settings.labels, settings.serial or "", *(f"{row.site}{row.serial}" for row in settings.deployments)]
        if output.path and output.is_folder:
            filters = output.min_score, output.calls_only
            folder = Folder(output.path, output.form, layout, texts, settings.recipe + str(filters) * any(filters))
            write = closing.enter_context(folder.opened())
        else:
            texts += [str(recording.path) for recording in inputs]
            write = closing.enter_context(document(output.path, output.form, layout, texts))
        if link:
            from station.replay.publish import publisher

            publish = closing.enter_context(publisher(link))

        def wanted() -> Iterator[Input]:
            for recording in inputs:
                # A result in the folder does not show that its records reached the journal.
                if folder is None or folder.claim(recording) or link:
                    yield recording
                else:
                    tally.skipped(recording)

        with tally.progress(inputs):
            for result in run(wanted()):
                _deliver(result, write, publish, output, tally)
        tally.summarise()
    return tally.failed


def _deliver(result: Result, document: Sink, publish: Sink | None, output: Output, tally: Tally) -> None:
    keep = at_least(output.min_score)
    with publish(result) if publish else nullcontext() as send, document(result) as write:
        for records in result.batches:
            if send:
                send(records)
            if output.path is None:
                tally.make_room()
            write(shown := keep(records))
            tally.heard(result, shown)
    tally.finished(result)


@contextmanager
def hear(
    inputs: Sequence[Input], settings: Settings, tally: Tally, jobs: int | None = None, cluster: str | None = None
) -> Iterator[Iterator[tuple[Input, Iterator[Record]]]]:
    """Each recording in turn, with its records as the centre gets them: none for a file that cannot be read.

    Read a recording's records before taking the next. Enter before starting any thread, since the workers are forks.
    `tally` shows the progress, and names each failure.
    """

    def records(result: Result) -> Iterator[Record]:
        hearing = Pass(result)
        for batch in result.batches:
            yield from hearing.records(batch)
            tally.heard(result, batch)
        yield from hearing.closing()

    def recordings(results: Iterable[Result]) -> Iterator[tuple[Input, Iterator[Record]]]:
        for result in results:
            yield result.input, records(result)
            tally.finished(result)

    with _runner(inputs, replace(settings, identify=True), tally, jobs, cluster) as run, tally.progress(inputs):
        yield recordings(run(inputs))


def _runner(
    inputs: Sequence[Input], settings: Settings, tally: Tally, jobs: int | None, cluster: str | None
) -> AbstractContextManager[Runner]:
    if settings.clock.start and len(inputs) > 1:
        raise StationError("--start belongs to one recording. For several, give --name-pattern or --clock-shift.")
    jobs = min(jobs or min(_cores(), sum(recording.size for recording in inputs) // BYTES_A_WORKER), len(inputs))
    if cluster or (jobs > 1 and not settings.realtime):
        from station.replay import workers

        if cluster:
            return workers.cluster(cluster, replace(settings, working_folder=Path.cwd()))
        return workers.local_processes(min(jobs, MAX_WINDOWS_WORKERS) if sys.platform == "win32" else jobs, settings)

    def here(recording: Input) -> Result:
        result = listen(recording, settings)
        # The deployment goes first, and its hash is known last.
        return unpacked(*packed(result, tally.advance)) if settings.identify and not settings.realtime else result

    return nullcontext(lambda recordings: map(here, recordings))


def _cores() -> int:
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
