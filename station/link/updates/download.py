"""Fetching a model from its retained parts. Each part is kept as it comes, so a cut loses only those under way."""

import hashlib
import shutil
from collections.abc import Callable
from pathlib import Path

from station.atomic import atomic_path
from station.link.delivery.messages import Message
from station.link.sender import Link
from station.link.updates.archive import unpack
from station.protocol.updates import PART_BYTES, ModelArchive, Refused

PARTS_UNDER_WAY = 2


class Download:
    """For one thread, which must pass to `add` what the link gives to `on_part`."""

    def __init__(self, model: ModelArchive, folder: Path, link: Link, on_part: Callable[[Message], None]) -> None:
        self._model, self._folder, self._link, self._on_part = model, folder, link, on_part
        self._missing = [part for part in range(model.parts) if not (folder / str(part)).exists()]
        self._asked: dict[str, int] = {}
        self._ask()

    @property
    def is_complete(self) -> bool:
        return not self._missing

    @property
    def percent(self) -> int:
        return 100 - 100 * len(self._missing) // self._model.parts

    def add(self, message: Message) -> None:
        if (part := self._asked.get(message.topic)) is None or not message.payload:
            return
        if len(message.payload) != min(PART_BYTES, self._model.size - part * PART_BYTES):
            raise Refused("Its model was altered on the way: a part has the wrong size.")
        with atomic_path(self._folder / str(part)) as draft:
            draft.write_bytes(message.payload)
        self._link.subscribe(message.topic, None)
        del self._asked[message.topic]
        self._missing.remove(part)
        self._ask()

    def finish(self, bundle: Path) -> None:
        """Make the folder `bundle`, whole or not at all. Raises Refused."""
        content = b"".join((self._folder / str(part)).read_bytes() for part in range(self._model.parts))
        if hashlib.sha256(content).hexdigest() != self._model.sha256:
            raise Refused("Its model was altered on the way: it does not match the signed checksum.")
        unpacked = self._folder / "unpacked"
        unpacked.mkdir(exist_ok=True)
        unpack(content, unpacked)
        unpacked.rename(bundle)
        shutil.rmtree(self._folder)

    def close(self) -> None:
        for topic in self._asked:
            self._link.subscribe(topic, None)

    def _ask(self) -> None:
        for part in self._missing[:PARTS_UNDER_WAY]:
            if (topic := self._model.topic(part)) not in self._asked:
                self._asked[topic] = part
                self._link.subscribe(topic, self._on_part)
