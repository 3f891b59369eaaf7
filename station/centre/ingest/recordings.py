"""Passes over recordings in the database, and the site of each. Only those that a batch names are held in memory."""

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import fields
from itertools import count
from typing import Any

from sqlalchemy import Connection, Row, bindparam, func, select

from station.centre.database.connection import upsert
from station.centre.database.tables import passes
from station.centre.ingest.context import History, Received
from station.centre.ingest.passes import Pass, Recording, recording_of
from station.centre.ingest.places import Places, parse_list
from station.protocol.sites import Site

# One recorder's files can seem to overlap a little, since their times are in whole seconds.
OVERLAP_SECONDS = 5

Key = tuple[str, str]
"""A station and a recording."""

_PLAIN = [one.name for one in fields(Pass) if one.name not in ("deployment", "labels", "outdone", "replaced")]
_OTHERS = (passes.c.recording != bindparam("recording")) | (passes.c.channel != bindparam("channel"))
# Counted passes at one site do not overlap, so only the last few to start before this one ends can.
_NEIGHBOURS = (
    select(passes)
    .where(passes.c.site == bindparam("site"), passes.c.start < bindparam("end"), passes.c.counted, _OTHERS)
    .order_by(passes.c.start.desc())
    .limit(4)
)
_OF_RECORDER = select(passes).where(
    passes.c.station == bindparam("station"), passes.c.recorder == bindparam("recorder")
)
_NAMESAKES = select(passes).where(
    *(passes.c[name] == bindparam(name) for name in ("station", "name", "channel")),
    passes.c.exact != bindparam("exact"),
    passes.c.recording != bindparam("recording"),
)
_LAST_OF_RECORDER = _OF_RECORDER.where(passes.c.counted, _OTHERS).order_by(passes.c.placed.desc()).limit(1)


class Recordings:
    """Keeps the `recordings` of each station's History. Those `loaded` are all that the batch may have changed."""

    def __init__(self, connection: Connection, places: Places, histories: dict[str, History]) -> None:
        self._connection = connection
        self._places = places
        self._histories = histories
        self.loaded: set[Key] = set()
        self._turns = count((connection.scalar(select(func.max(passes.c.placed))) or 0) + 1)

    def load(self, keys: Iterable[Key]) -> None:
        if wanted := set(keys) - self.loaded:
            self.loaded |= wanted
            for row in self._connection.execute(select(passes).where(passes.c.recording.in_({r for _, r in wanted}))):
                if (row.station, row.recording) in wanted:
                    self._recording((row.station, row.recording)).add(self._as_pass(row))

    def forget(self) -> None:
        for station, _ in self.loaded:
            self._histories[station].recordings.clear()
        self.loaded.clear()

    def learn(self, new: list[Received]) -> set[Key]:
        """Take in new records, and give the recordings whose earlier records they change the meaning of."""
        by_recording: dict[Key, list[Received]] = defaultdict(list)
        for received in new:
            if name := recording_of(received.record):
                by_recording[received.station, name].append(received)
        self.load(by_recording)
        changed = set()
        for key, theirs in by_recording.items():
            recording = self._recording(key)
            before = {one.replay: (one.deployment, one.replaced, one.counted) for one in recording.passes.values()}
            earlier = [one for one in recording.passes.values() if one.counted]
            for received in theirs:
                recording.learn(received.record)
            # Release 0.1 did not say how long a recording is, so a pass is placed again once it has ended.
            described = {one.record.replay or "" for one in theirs if one.record.type in ("deployment", "replay")}
            for one in list(recording.passes.values()):
                copies = self._copies(key, one)
                if one.replay in described or not one.deployment.site:
                    changed |= self._place(key, one, earlier + [other for _, other in copies])
                for other_key, other in copies:
                    (whole, (poor_key, poor)) = (one, (other_key, other)) if one.exact else (other, (key, one))
                    if whole.complete and (whole.start or not poor.start) and not whole.species <= poor.outdone:
                        poor.outdone |= whole.species
                        self._recording(poor_key).add(poor)
                        self._save(poor_key)
                        changed.add(poor_key)
            self._save(key)
            after = {one.replay: (one.deployment, one.replaced, one.counted) for one in recording.passes.values()}
            if any(after[replay] != was for replay, was in before.items()):
                changed.add(key)
        return changed

    def _copies(self, key: Key, one: Pass) -> list[tuple[Key, Pass]]:
        """The passes over the same recording under another hash, if it is plain which that is."""
        me = {"station": key[0], "recording": key[1], "name": one.name, "channel": one.channel, "exact": one.exact}
        rows = [
            row
            for row in (self._connection.execute(_NAMESAKES, me).all() if one.name else ())
            if row.serial == one.serial
            and (row.start == one.start or (None in (row.start, one.start) and row.file == one.file))
            and self._places.sites[row.site].stem == (one.deployment.site_name or key[0])
            and self._places.sites[row.site].may_be_at(one.deployment.position)
        ]
        if len({row.recording for row in rows}) > 1:
            rows = [row for row in rows if row.file == one.file]
        keys = [(row.station, row.recording) for row in rows]
        self.load(keys)
        return [(other, self._recording(other).passes[row.replay]) for other, row in zip(keys, rows, strict=True)]

    def _place(self, key: Key, one: Pass, earlier: list[Pass]) -> set[Key]:
        """Give a pass its site. Gives the other recordings that had to move with it."""
        (station, recording), places, given = key, self._places, one.deployment
        one.placed = next(self._turns)
        candidates = places.named.candidates(given.site_name or station, given.position)
        for other in earlier:
            # A corrected time zone makes a recording seem to overlap those that are yet to be replayed again.
            site = places.sites.get(other.deployment.site)
            same_sound = other is not one and other.shares_sound(one.channel)
            if site and same_sound and site.may_be_at(given.position) and given.site_name in (None, site.stem):
                one.deployment = places.put_at(site, station, given)
                return set()
        me = {"station": station, "recording": recording, "channel": one.channel, "recorder": one.recorder}
        last = self._connection.execute(_LAST_OF_RECORDER, me).first()
        usual = next((site for site in candidates if last and site.id == last.site), None)
        rival = usual and self._overlapping(usual, one, me)
        if usual and not rival:
            site = usual
        elif rival and rival.recorder != one.recorder:
            # Two recorders have shared this site until now, because none of their files met.
            site = places.named.add(given.site_name or station)
            one.deployment = places.put_at(site, station, given)
            return self._move(me, rival.site, site)
        else:
            free = (site for site in candidates if not self._overlapping(site, one, me))
            site = next(free, None) or places.named.add(given.site_name or station)
        one.deployment = places.put_at(site, station, given)
        return set()

    def _overlapping(self, site: Site, one: Pass, me: dict[str, Any]) -> Row | None:
        """Another recorder's file at this site that was recorded at the same time."""
        if one.start is None:
            return None
        end = one.start + one.seconds
        for other in self._connection.execute(_NEIGHBOURS, me | {"site": site.id, "end": end}).all():
            shared = min(end, other.start + other.seconds) - max(one.start, other.start)
            is_same_recorder = one.serial and other.recorder == one.recorder
            if shared > min(OVERLAP_SECONDS, one.seconds / 2, other.seconds / 2) and not is_same_recorder:
                return other
        return None

    def _move(self, me: dict[str, Any], old: int, new: Site) -> set[Key]:
        rows = self._connection.execute(_OF_RECORDER.where(passes.c.site == old), me).all()
        keys = {(row.station, row.recording) for row in rows}
        for row in rows:
            key = row.station, row.recording
            self.load([key])
            one = self._recording(key).passes[row.replay]
            one.deployment = self._places.put_at(new, row.station, one.deployment)
            self._save(key)
        return keys

    def _recording(self, key: Key) -> Recording:
        return self._histories[key[0]].recordings[key[1]]

    def _as_pass(self, row: Row) -> Pass:
        plain = {name: getattr(row, name) for name in _PLAIN}
        sets: dict[str, Any] = {name: frozenset(parse_list(getattr(row, name))) for name in ("labels", "outdone")}
        return Pass(deployment=self._places.deployments[row.deployment], **(plain | sets))

    def _save(self, key: Key) -> None:
        station, recording = key
        rows = [
            {name: getattr(one, name) for name in (*_PLAIN, "name", "counted")}
            | {name: json.dumps(sorted(getattr(one, name))) for name in ("labels", "outdone")}
            | {"station": station, "recording": recording}
            | {"deployment": self._places.id_of(station, one.deployment), "site": one.deployment.site}
            for one in self._recording(key).passes.values()
            if one.deployment.site
        ]
        upsert(self._connection, passes, rows)
