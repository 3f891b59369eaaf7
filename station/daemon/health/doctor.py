"""Checks to make before leaving a station, each saying how to mend what it finds."""

import math
import os
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

import numpy as np

from station.audio.inputs.microphone import Microphone, stable_name
from station.audio.inputs.ring import AudioInput, Block
from station.daemon.clock import clock_setter
from station.daemon.config import Config
from station.daemon.deployment import Deployment
from station.daemon.health.monitor import free_mb
from station.daemon.health.sensors import read_temperature, read_voltage
from station.errors import StationError
from station.link.check import NoCentre, check_broker
from station.protocol.health import MAX_CLIPPED_PERCENT

LISTEN_SECONDS = 2
STEP_SECONDS = 2
FAINTEST_DB = -85  # The last bit or two of a 16-bit converter.


class Caution(StationError):
    """The station can run like this, but perhaps should not."""


def listen(config: Config) -> tuple[AudioInput, list[Block]]:
    """A closed microphone, and a few seconds of what it heard."""
    microphone = config.audio.open(block_ms=100)
    blocks: list[Block] = []
    microphone.start()
    while len(blocks) <= 10 * LISTEN_SECONDS and not microphone.fault and not microphone.ended:
        if block := microphone.read(0.1):
            blocks.append(block)
    microphone.close()
    return microphone, blocks


def list_inputs(microphone: AudioInput) -> str:
    if not isinstance(microphone, Microphone):
        return f'the stream "{microphone.device}"'
    if not microphone.inputs:
        raise StationError("None. Plug in a microphone, and check that this user is in the group audio.")
    return ", ".join(f'"{stable_name(device["name"])}"' for device in microphone.inputs)


def check_level(microphone: AudioInput, blocks: list[Block]) -> str:
    if microphone.needs_restart:
        raise StationError(microphone.condition[1] or "PortAudio does not answer.")
    if microphone.fault:
        held = " If the station is running: sudo systemctl stop anuran-station" * isinstance(microphone, Microphone)
        raise StationError(microphone.fault[1] + held)
    if all(block.silent for block in blocks):
        raise StationError(microphone.condition[1])
    level = 20 * math.log10(max(1e-9, np.concatenate([block.samples for block in blocks]).std()))
    heard = f'"{microphone.device}" at {blocks[0].rate} Hz, level {level:.0f} dBFS'
    if 100 * microphone.clipped_samples > MAX_CLIPPED_PERCENT * microphone.samples:
        raise StationError(f"{heard}, is clipping. Lower the capture gain in alsamixer.")
    if level < FAINTEST_DB:
        raise Caution(f"{heard}, is very faint. Raise the capture gain in alsamixer.")
    return heard


def check_model(config: Config) -> str:
    deployment = Deployment.load(config)
    return f"{deployment.model.id}, reporting {', '.join(deployment.labels)}"


def check_clock(config: Config) -> str:
    now = f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S} UTC"
    if setter := "[clock] trusted" if config.clock.trusted else clock_setter(config.clock.mark_file):
        return f"{now}, vouched for by {setter}"
    raise Caution(
        f"It reads {now}, but nothing has set it, so records are flagged. Give the station a network "
        "(timedatectl set-ntp true), a GPS or a clock chip. If a host keeps the time, set [clock] trusted = true."
    )


def check_hours(config: Config) -> str:
    schedule, now = config.site.schedule, datetime.now(UTC).replace(microsecond=0)
    if schedule.is_unbroken:
        return "always listening: 1440 minutes a day"
    moments = (now + timedelta(seconds=second) for second in range(0, 86_400, STEP_SECONDS))
    if not (listening := list(filter(schedule.listens, moments))):
        raise StationError("The station will not listen in the next 24 hours. Check [site] hours and the position.")
    start = "now" if listening[0] == now else f"{listening[0].astimezone(schedule.zone):%H:%M %Z}"
    return f"{round(len(listening) * STEP_SECONDS / 60, 1):g} minutes of the next 24 hours, from {start}"


def check_site(config: Config) -> str:
    site = config.site
    if site.latitude is None or site.longitude is None:
        raise Caution("No position, which maps and exports need. Set [site] latitude and longitude.")
    offset = datetime.now(site.zone).utcoffset() or timedelta()
    if abs((offset / timedelta(hours=1) - site.longitude / 15 + 12) % 24 - 12) > 4:
        raise Caution(f"Longitude {site.longitude} lies far from {site.timezone}. West of Greenwich it is negative.")
    return f"{site.latitude}, {site.longitude}, {site.timezone or 'no time zone'}"


def check_disk(config: Config) -> str:
    folder = config.link.state_dir.absolute()
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise StationError(f"{folder} cannot be written. Run as the station's user, or set [link] state_dir.")
    free = free_mb(nearest) or 0
    if free < config.saved.keep_free_mb:
        raise StationError(f"Only {free} MB are free for {folder}. Delete files, or use a larger card.")
    return f"{free} MB free for {folder}"


def check_sensors(config: Config) -> str:
    sensors, readings = config.sensors, []
    if sensors.temperature_file:
        readings.append(f"air {read_temperature(sensors.temperature_file)} °C")
    if sensors.battery_file:
        readings.append(f"battery {read_voltage(sensors.battery_file)} V")
    return ", ".join(readings) or "none configured"


def check_link(config: Config) -> str:
    if not config.link.broker:
        raise Caution("None, so records stay on this machine. Set [link] broker to send them.")
    try:
        return check_broker(config.link)
    except NoCentre as error:
        raise Caution(str(error)) from None


def examine(config: Config, microphone: AudioInput, blocks: list[Block]) -> Iterator[tuple[str, str, str]]:
    """Each check's verdict ("ok", "note" or "FAIL"), name and finding."""
    checks = {
        "inputs": lambda _: list_inputs(microphone),
        "level": lambda _: check_level(microphone, blocks),
        "model": check_model,
        "clock": check_clock,
        "site": check_site,
        "hours": check_hours,
        "disk": check_disk,
        "sensors": check_sensors,
        "broker": check_link,
    }
    for name, check in checks.items():
        try:
            yield "ok", name, check(config)
        except (StationError, OSError) as error:
            yield "note" if isinstance(error, Caution) else "FAIL", name, str(error)
