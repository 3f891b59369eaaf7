"""What a station keeps of updates: `updates.json`, and a folder for each model that it names."""

import logging
import shutil
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from station.atomic import atomic_path
from station.protocol.updates import ModelArchive, Refusal, Update

log = logging.getLogger(__name__)


class Kept(BaseModel, frozen=True):
    """`taken` ends with the update in force, after those to go back to. `message` is the newest one's digest."""

    format_version: Literal[1] = 1
    station: str
    public_key: str
    newest: int = 0
    message: str = ""
    pending: Update | None = None
    taken: tuple[Update, ...] = ()
    refusal: Refusal | None = None
    trial_hours: int = 0
    boot: str = ""
    unclean_starts: int = 0


class UpdateStore:
    def __init__(self, folder: Path, station: str, public_key: str) -> None:
        """A card that has been given another id or fleet starts afresh."""
        self._folder, self._path = folder, folder / "updates.json"
        self.kept = Kept(station=station, public_key=public_key)
        try:
            kept = Kept.model_validate_json(self._path.read_bytes())
            if (kept.station, kept.public_key) == (station, public_key):
                self.kept = kept
        except FileNotFoundError:
            pass
        except (OSError, ValidationError):
            log.warning("%s cannot be read, so the station will take its update from the broker again.", self._path)

    def bundle(self, model: ModelArchive) -> Path:
        return self._folder / model.sha256

    def parts(self, model: ModelArchive) -> Path:
        return self._folder / f"{model.sha256}.parts"

    def change(self, *, or_in_memory: bool = False, **changes: Any) -> None:
        """Raises OSError and changes nothing if the card cannot be written, unless `or_in_memory`."""
        kept = self.kept.model_copy(update=changes)
        try:
            with atomic_path(self._path) as draft:
                draft.write_text(kept.model_dump_json(), "utf-8")
        except OSError:
            if not or_in_memory:
                raise
        self.kept = kept

    def remove_unused_models(self) -> None:
        models = [update.model for update in (*self.kept.taken, self.kept.pending) if update and update.model]
        used = {*map(self.bundle, models), *(self.parts(model) for model in models if not self.bundle(model).exists())}
        for path in set(self._folder.glob("*/")) - used:
            shutil.rmtree(path, ignore_errors=True)
