"""When each sample was captured, worked out from the sample count and the blocks' arrivals.

A block can arrive late but never early, so the earliest arrivals show where the samples lie on the monotonic clock.
"""

from collections.abc import Iterator

from station.audio.inputs.ring import Block

MAX_DRIFT = 0.005  # A sound card's crystal is usually within 0.0001 of its rate.
LATE_SECONDS = 0.1
SETTLE_SECONDS = 1.0


class Timeline:
    """Cuts blocks into stretches of unbroken sound.

    A late block is held back until later ones show whether it was only delayed, or sound was lost before it.
    The methods yield blocks in order, and None where a stretch ends.
    """

    def __init__(self) -> None:
        self.origin = 0.0  # monotonic time of the stretch's first sample, were the card's rate exact
        self.lost_seconds = 0.0
        self.overruns = 0
        self._passed = 0  # samples in the stretch
        self._held: list[Block] = []
        self._held_samples = 0
        self._held_origin = 0.0

    def add(self, block: Block) -> Iterator[Block | None]:
        if block.first:
            yield from self.close()
        elif block.overrun:
            yield from self._cut()

        self._held_samples += len(block.samples)
        held_origin = block.arrived - self._held_samples / block.rate
        self._held_origin = min(self._held_origin, held_origin) if self._held else held_origin
        self._held.append(block)

        origin = held_origin - self._passed / block.rate
        if not self._passed:
            self.origin = origin
            yield from self._release()
        elif origin - self.origin < LATE_SECONDS + block.seconds and not self._held[0].overrun:
            self.origin = min(origin, self.origin + MAX_DRIFT * block.seconds)
            yield from self._release()
        elif block.arrived - self._held[0].arrived >= SETTLE_SECONDS:
            yield from self._cut()

    def close(self) -> Iterator[Block | None]:
        """End the stretch, because the stream has ended."""
        yield from self._cut()
        if self._passed:
            yield None
        self._passed = 0

    def _cut(self) -> Iterator[Block | None]:
        if not self._held:
            return
        # A sound server keeps the oldest sound and drops the newest, so a backlog delivered at once precedes the gap.
        while (block := self._held[0]).arrived - block.seconds - self._held_origin > LATE_SECONDS and not block.overrun:
            self._held_origin += block.seconds
            self._held_samples -= len(block.samples)
            self._passed += len(block.samples)
            yield self._held.pop(0)
        yield None
        self.overruns += 1
        self.lost_seconds += max(0, self._held_origin - self.origin - self._passed / block.rate)
        self.origin, self._passed = self._held_origin, 0
        yield from self._release()

    def _release(self) -> list[Block]:
        held, self._held = self._held, []
        self._passed += self._held_samples
        self._held_samples = 0
        return held
