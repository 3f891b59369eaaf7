"""An acoustic field station for frogs and toads. `station.analyse("pond.wav")` finds the calls in a recording."""

import os

TYPE_CHECKING = False  # Importing typing would lengthen the moment in which Ctrl-C is not yet handled.
if TYPE_CHECKING:
    from station.replay.analyse import analyse

__all__ = ["analyse"]

# Importing onnxruntime otherwise stores a device id and starts a thread that reports to Microsoft.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def __getattr__(name: str) -> object:
    """Every command imports this package, and most of them must not wait for NumPy and Numba."""
    if name != "analyse":
        raise AttributeError(f"module 'station' has no attribute {name!r}")
    from station.replay.analyse import analyse

    return analyse
