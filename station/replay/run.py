"""A whole replay: recordings in, through one or many detectors, to documents and the link."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from station.errors import StationError
from station.replay.formats import Layout
from station.replay.inputs import Input, find_inputs
from station.replay.listen import Result, Settings, listen, ready_model
from station.replay.outputs import Folder, Write, document
from station.replay.progress import Tally


class Output(NamedTuple):
    """No `path` means standard output."""

    form: str
    path: Path | None = None
    is_folder: bool = False


def replay(
    paths: Sequence[Path],
    settings: Settings,
    output: Output,
    link: Mapping[str, Any] | None = None,
    jobs: int = 1,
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
    bands = ready_model(settings.model_folder).bands_hz
    layout = Layout({label: bands[label] for label in settings.labels}, settings.channel)

    with ExitStack() as closing:
        run = closing.enter_context(_runner(replace(settings, identify=bool(link)), min(jobs, len(inputs)), cluster))
        sinks: list[Callable[[Result], AbstractContextManager[Write]]] = []
        if link:
            from station.replay.publish import publisher

            sinks.append(closing.enter_context(publisher(link)))
        folder = None
        if output.path and output.is_folder:
            folder = Folder(output.path, output.form, layout, _recipe(settings))
            sinks.append(folder.result)
        else:
            write = closing.enter_context(document(output.path, output.form, layout))
            sinks.append(lambda _: nullcontext(write))

        def wanted() -> Iterator[Input]:
            for recording in inputs:
                # A result in the folder does not show that its records reached the journal.
                if folder is None or folder.claim(recording) or link:
                    yield recording
                else:
                    tally.skipped(recording)

        with tally.progress(inputs):
            for result in run(wanted()):
                _deliver(result, sinks, tally, to_screen=output.path is None)
        tally.summarise()
    return tally.failed


def _deliver(
    result: Result, sinks: Sequence[Callable[[Result], AbstractContextManager[Write]]], tally: Tally, to_screen: bool
) -> None:
    with ExitStack() as closing:
        writes = [closing.enter_context(sink(result)) for sink in sinks]
        for records in result.batches:
            if to_screen:
                tally.make_room()
            for write in writes:
                write(records)
            tally.heard(result, records)
    tally.finished(result)


def _runner(settings: Settings, jobs: int, cluster: str | None) -> AbstractContextManager[Any]:
    if jobs == 1 and not cluster:
        return nullcontext(lambda inputs: (listen(recording, settings) for recording in inputs))
    from station.replay import workers

    if cluster:
        return workers.cluster(cluster, replace(settings, working_folder=Path.cwd()))
    return workers.local_processes(jobs, settings)


def _recipe(settings: Settings) -> str:
    """All that makes one replay's results differ from another's."""
    parts = settings.model_id, settings.labels, settings.channel, settings.zone, settings.position, settings.serial
    return json.dumps([*parts, settings.plot], default=str)
