"""Which of a night's calls get an excerpt: the best, and a sample across the scores.

The best show quickly whether a species was there. The sample, one call from each band of scores but the top one,
shows at which score the model can be believed.
"""

from station.protocol.bands import TOP_BAND, band_of
from station.protocol.records import Call

BEST = 3
APART_SECONDS = 4  # Calls closer than this would be the same sound twice.


def merit(call: Call) -> tuple[float, int]:
    """Among calls that the model is about equally sure of, the clearest is best."""
    return round(call.score, 2), round(call.snr_db or 0)


class Choice:
    """The calls chosen so far of one label on one night. `moment` is a call's start in seconds, on any one clock.

    Offered calls in the order in which they happen, it wants the first at once and ever fewer after that.
    """

    def __init__(self, best: int = BEST) -> None:
        self._room = best
        self._best: list[tuple[float, Call]] = []
        self._sample: dict[int, tuple[float, Call]] = {}

    def wants(self, call: Call, moment: float) -> bool:
        if any(abs(moment - other) < APART_SECONDS for other, _ in (*self._best, *self._sample.values())):
            return False
        return self._is_among_best(call) or self._open_band(call) is not None

    def keep(self, call: Call, moment: float) -> Call | None:
        """Note that a wanted call has its excerpt. Returns the call that it pushes out of the choice, if any."""
        passed_over = moment, call
        if self._is_among_best(call):
            self._best = sorted([*self._best, passed_over], key=lambda entry: merit(entry[1]), reverse=True)
            if len(self._best) <= self._room:
                return None
            passed_over = self._best.pop()
        if (band := self._open_band(passed_over[1])) is None:
            return passed_over[1]
        self._sample[band] = passed_over
        return None

    def _is_among_best(self, call: Call) -> bool:
        return len(self._best) < self._room or (bool(self._best) and merit(call) > merit(self._best[-1][1]))

    def _open_band(self, call: Call) -> int | None:
        band = band_of(call.score)
        return band if band < TOP_BAND and band not in self._sample else None
