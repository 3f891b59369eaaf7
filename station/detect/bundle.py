"""A model bundle on disk: ONNX files, and a `model.json` that describes them and holds their checksums."""

import hashlib
import json
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from station.atomic import atomic_path
from station.errors import StationError

FORMAT_VERSION = 2
MANIFEST = "model.json"
FRAME_FILE, CONTEXT_FILE, VERIFIER_FILE = NETWORK_FILES = "frame.onnx", "context.onnx", "verifier.onnx"
WEIGHTS_FILE, MEMORY_FILE = TRAINING_FILES = "weights.npz", "memory.npz"
"""Only a later training reads these, so a station can do without them."""
DEFAULT_FOLDER = Path(__file__).with_name("default_model")

_WAY_OUT = "Copy the bundle again from where it was trained."


def write_bundle(folder: Path, description: Mapping[str, Any], files: Mapping[str, bytes]) -> None:
    """The manifest is written last, so a folder that has one is whole."""
    listed = {name: {"bytes": len(content), "sha256": _sha256(content)} for name, content in files.items()}
    manifest = {"format_version": FORMAT_VERSION, **description, "files": listed}
    text = json.dumps(manifest | {"sha256": _digest(manifest)}, indent=1, ensure_ascii=False)
    for name, content in {**files, MANIFEST: f"{text}\n".encode()}.items():
        with atomic_path(folder / name) as draft:
            draft.write_bytes(content)


def read_bundle(folder: Path, names: Collection[str] = NETWORK_FILES) -> tuple[dict[str, Any], dict[str, bytes]]:
    """The manifest, and the content of those named files that it lists, all checked against their checksums."""
    if not (folder / MANIFEST).is_file():
        raise StationError(f"{folder}: not a model bundle, since it has no {MANIFEST}. `station train` makes one.")
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        if manifest["format_version"] > FORMAT_VERSION:
            raise StationError(
                f"{folder}: the bundle is newer than this program: its format is {manifest['format_version']}, "
                f"and this release reads up to {FORMAT_VERSION}. Upgrade anuran-station."
            )
        if manifest["sha256"] != _digest(manifest):
            raise StationError(f"{folder}: the bundle was altered: {MANIFEST} does not match its checksum. {_WAY_OUT}")
        listed = manifest["files"]
        return manifest, {name: _read_listed(folder, name, listed[name]) for name in names if name in listed}
    except (ValueError, KeyError, TypeError) as error:
        raise StationError(
            f"{folder}: the bundle is damaged: {MANIFEST} cannot be read ({error}). {_WAY_OUT}"
        ) from error


def _read_listed(folder: Path, name: str, entry: Mapping[str, Any]) -> bytes:
    path = folder / name
    if not path.is_file() or path.stat().st_size < entry["bytes"]:
        raise StationError(f"{folder}: the bundle is damaged: {name} is missing or cut short. {_WAY_OUT}")
    content = path.read_bytes()
    if _sha256(content) != entry["sha256"]:
        raise StationError(f"{folder}: the bundle was altered: {name} does not match its checksum. {_WAY_OUT}")
    return content


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _digest(manifest: Mapping[str, Any]) -> str:
    """Of the content and not of its spelling, so that line ends changed in transit do no harm."""
    return _sha256(json.dumps({key: manifest[key] for key in manifest if key != "sha256"}, sort_keys=True).encode())
