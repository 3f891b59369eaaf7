"""What every command needs of its process. It imports little, so that Ctrl-C is handled from the start."""

import _thread
import os
import signal
import sys
import time
from types import FrameType


def _interrupt_again() -> None:
    time.sleep(0.05)
    signal.raise_signal(signal.SIGINT)


def _interrupt(_: int, frame: FrameType | None) -> None:
    """Wait for the end of an import: compiled modules turn an interrupt into other errors, or abort."""
    while frame:
        if frame.f_code.co_filename.startswith("<frozen importlib"):
            _thread.start_new_thread(_interrupt_again, ())
            return
        frame = frame.f_back
    raise KeyboardInterrupt


def _report_unraisable(fault: "sys.UnraisableHookArgs") -> None:
    """An interrupt that lands in a callback from compiled code, as while kernels compile, is otherwise lost."""
    if isinstance(fault.exc_value, KeyboardInterrupt):
        _thread.start_new_thread(_interrupt_again, ())
    else:
        sys.__unraisablehook__(fault)


def _fill_closed_streams() -> None:
    """Otherwise the next file to be opened takes a stream's number, and gets what is printed."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            # Standard output cannot be written, so that results are never thrown away in silence.
            descriptor = os.open(os.devnull, os.O_WRONLY if name == "stderr" else os.O_RDONLY)
            setattr(sys, name, os.fdopen(descriptor, mode))


def main() -> None:
    try:
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, _interrupt)
            sys.unraisablehook = _report_unraisable
        _fill_closed_streams()
        from station.cli import run_command

        run_command()
    except KeyboardInterrupt:
        sys.exit("\nAborted!")


if __name__ == "__main__":
    main()
