"""The options of every command that talks to a broker."""

import functools
from collections.abc import Callable
from typing import Any

import click

Command = Callable[..., Any]

_BROKER: dict[str, dict[str, Any]] = {
    "broker": {"metavar": "URL", "help": "MQTT broker: mqtt://HOST:PORT or, with TLS, mqtts://HOST:PORT."},
    "username": {"metavar": "NAME", "help": "Name to log in to the broker with."},
    "password_file": {"metavar": "FILE", "help": "File that holds the broker's password."},
    "ca_file": {"metavar": "FILE", "help": "Certificate of the authority that signed the broker's, if private."},
    "cert_file": {"metavar": "FILE", "help": "Client certificate."},
    "key_file": {"metavar": "FILE", "help": "Key of the client certificate."},
    "allow_plain_password": {"is_flag": True, "default": None, "help": "Let the password travel without TLS."},
}
_STATION: dict[str, dict[str, Any]] = {
    "station_id": {"metavar": "ID", "help": "This station's name in topics.  [default: from host name and hardware]"},
    "state_dir": {"metavar": "DIR", "help": "Folder of the journal.  [default: ~/.local/state/anuran-station]"},
}


def broker_options(command: Command) -> Command:
    """Pass the broker options that were given as one dict, `broker`."""
    return _gather(command, "broker", _BROKER)


def link_options(command: Command) -> Command:
    """Pass the broker and station options that were given as one dict, `link`."""
    return _gather(command, "link", _BROKER | _STATION)


def _gather(command: Command, argument: str, options: dict[str, dict[str, Any]]) -> Command:
    @functools.wraps(command)
    def gathered(*args: Any, **values: Any) -> Any:
        given = {name: value for name in options if (value := values.pop(name)) is not None}
        return command(*args, **values, **{argument: given})

    for name, details in reversed(options.items()):
        click.option(f"--{name.replace('_', '-')}", **details)(gathered)
    return gathered
