"""Where the broker is, how to prove who we are, and what to send."""

import ipaddress
import os
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self, TypeVar
from urllib.parse import unquote, urlsplit

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, SecretStr, ValidationError, model_validator

from station.errors import StationError
from station.link.identity import default_station_id
from station.protocol.topics import check_station_id


def _expand_home(path: Path) -> Path:
    try:
        return path.expanduser()
    except RuntimeError:
        user, inside = path.parts[0][1:], Path("~", path.parts[0][1:], *path.parts[1:])
        raise ValueError(
            f"{path} starts in the home of a user {user!r}, who does not exist. In your own home, write {inside}"
        ) from None


UserPath = Annotated[Path, AfterValidator(_expand_home)]

_PORTS = {"mqtt": 1883, "mqtts": 8883}


class Address(NamedTuple):
    host: str
    port: int
    tls: bool

    @property
    def on_this_machine(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"


def _address(url: str) -> Address:
    try:
        parts = urlsplit(url)
        if parts.hostname and parts.path in ("", "/") and not (parts.query or parts.fragment) and parts.port != 0:
            parts.hostname.encode("idna")
            return Address(parts.hostname, parts.port or _PORTS[parts.scheme], _PORTS[parts.scheme] == 8883)
    except (ValueError, KeyError):
        pass
    # The text is not repeated: a mistyped address may hold a password.
    raise ValueError("the broker must be given as mqtt://HOST:PORT or, with TLS, mqtts://HOST:PORT")


def _default_state_dir() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state") / "anuran-station"


class BrokerSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True, coerce_numbers_to_str=True)

    broker: str | None = None
    username: str | None = None
    password: SecretStr | None = None
    password_file: UserPath | None = None
    ca_file: UserPath | None = None
    cert_file: UserPath | None = None
    key_file: UserPath | None = None
    allow_plain_password: bool = False

    @property
    def address(self) -> Address:
        return _address(self.broker or "")

    @model_validator(mode="after")
    def _keep_secrets(self) -> Self:
        self.broker = (self.broker or "").strip() or None
        if self.broker is None:
            return self
        address, parts = self.address, urlsplit(self.broker)
        self.broker = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
        if parts.username:
            self.username = unquote(parts.username)
        if parts.password:
            self.password = SecretStr(unquote(parts.password))
        if self.password and self.password_file:
            raise ValueError("give a password or a password_file, not both")
        if self.key_file and not self.cert_file:
            raise ValueError("key_file needs its cert_file")
        if (self.ca_file or self.cert_file) and not address.tls:
            raise ValueError(f"certificates are given, but {self.broker} does not use TLS. Use mqtts://")
        protected = address.tls or address.on_this_machine or self.allow_plain_password
        if (self.password or self.password_file) and not protected:
            raise ValueError(
                f"the password would travel unencrypted to {self.broker}. "
                "Use mqtts://, or set allow_plain_password on a network that you trust"
            )
        return self


class LinkSettings(BrokerSettings):
    station_id: Annotated[str, AfterValidator(check_station_id)] = ""
    state_dir: UserPath = Field(default_factory=_default_state_dir)
    journal_mb: float = Field(default=1000, ge=1, allow_inf_nan=False)
    send: Literal["all", "clips", "summaries"] = "all"
    summary_minutes: int = Field(default=60, ge=1, le=360)
    encoding: Literal["json", "compact"] | None = None
    health_seconds: int | None = Field(default=None, ge=60)
    send_audio: bool = False
    audio_mb_per_day: float = Field(default=5, ge=0, allow_inf_nan=False)

    @model_validator(mode="after")
    def _name_the_station(self) -> Self:
        self.station_id = self.station_id or default_station_id(self.state_dir)
        if (self.password or self.password_file) and not self.username:
            self.username = self.station_id
        return self

    @model_validator(mode="after")
    def _keep_sound_private(self) -> Self:
        if self.send_audio and self.broker and not (self.address.tls or self.address.on_this_machine):
            raise ValueError(f"sound would travel unencrypted to {self.broker}. Use mqtts://, or leave send_audio off")
        return self


Settings = TypeVar("Settings", bound=BrokerSettings)


def checked(kind: type[Settings], **options: Any) -> Settings:
    """Settings from command-line options, where None means not given."""
    try:
        return kind(**{name: value for name, value in options.items() if value is not None})
    except ValidationError as error:
        fault = error.errors(include_input=False)[0]
        option = "".join(f"--{str(name).replace('_', '-')}: " for name in fault["loc"])
        message = fault["msg"].removeprefix("Value error, ")
        raise StationError(f"{option}{message[0].upper()}{message[1:]}.") from None
