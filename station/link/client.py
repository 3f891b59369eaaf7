"""One connection to a broker: TLS, login, and MQTT 5 or else 3.1.1."""

import random
import secrets
import selectors
import socket
import ssl
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from paho.mqtt.client import Client, MQTTv5, MQTTv311
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from station.errors import StationError
from station.link.settings import BrokerSettings

_UNSUPPORTED_VERSION = 0x84
_BAD_LOGIN = (0x86, 0x87)
_PROBE_SECONDS = 0.3


class BrokerError(StationError):
    """The broker cannot be reached or turned us away. Trying again later may work."""


def backoff(first: float = 0.25, longest: float = 30.0) -> Iterator[float]:
    """Growing delays in seconds, with jitter so that a fleet does not return to its broker all at once."""
    while True:
        yield first * random.uniform(0.5, 1.0)
        first = min(2 * first, longest)


class Connector:
    """Makes a fresh paho client for each connection, so that paho never resends anything on its own.

    `will` is the topic and payload of a retained last will. With `session_seconds`, the broker queues messages
    for this client id while it is away. A file that cannot be read is a StationError here and now.
    """

    def __init__(
        self,
        settings: BrokerSettings,
        client_id: str,
        *,
        will: tuple[str, bytes] | None = None,
        session_seconds: int = 0,
        keepalive: int = 60,
        timeout: float = 30.0,
    ) -> None:
        self._settings = settings
        self._client_id = client_id
        self._will = will
        self._session_seconds = session_seconds
        self._keepalive = keepalive
        self._timeout = timeout
        self._password = _password(settings)
        self._tls = _tls_context(settings) if settings.address.tls else None
        self._speaks_5 = False
        self.receive_maximum = 65_535

    def connect(self, prepare: Callable[[Client], None] = lambda client: None) -> Client:
        """A client that the broker has accepted. `prepare` sets its callbacks, other than on_connect, beforehand."""
        client, answer = self._attempt(MQTTv5, prepare)
        # Some old brokers hang up on version 5 without a word. So does a bad link, and 3.1.1 hides refusals,
        # so it takes two hang-ups from a broker that has never spoken 5.
        if answer is None and not self._speaks_5:
            client, answer = self._attempt(MQTTv5, prepare)
        if (answer is None and not self._speaks_5) or (answer is not None and answer.value == _UNSUPPORTED_VERSION):
            client, answer = self._attempt(MQTTv311, prepare)
        broker = self._settings.broker
        if answer is None:
            advice = "it wants a client certificate (cert_file)" if self._tls else "that port needs mqtts://"
            raise BrokerError(f"{broker} hung up without an answer. Check whether {advice}.")
        if answer.is_failure:
            advice = " Check the username and password." if answer.value in _BAD_LOGIN else ""
            raise BrokerError(f"{broker} refused the connection: {answer}.{advice}")
        self._speaks_5 = client.protocol == MQTTv5
        return client

    def _attempt(
        self, protocol: MQTTProtocolVersion, prepare: Callable[[Client], None]
    ) -> tuple[Client, ReasonCode | None]:
        """The client and the broker's answer, which is None if it hung up."""
        clean = not self._session_seconds
        options: dict[str, Any] = {}
        if protocol == MQTTv5:
            properties = Properties(PacketTypes.CONNECT)
            properties.SessionExpiryInterval = self._session_seconds
            # Unless told, Mosquitto sends 20 messages ahead, and drops what queues up while a centre commits.
            # It also discards packets past 1,000 on a full socket, and those would stay in flight for ever.
            properties.ReceiveMaximum = 900
            options = {"clean_start": clean, "properties": properties}
        client = self._client(self._client_id, protocol, clean_session=None if protocol == MQTTv5 else clean)
        if self._settings.username:
            client.username_pw_set(self._settings.username, self._password)
        if self._will:
            client.will_set(*self._will, qos=1, retain=True)
        prepare(client)

        broker = self._settings.broker
        try:
            answers = self._dial(client, **options)
            if protocol == MQTTv5 and not self._speaks_5 and _silent(client, answers, _PROBE_SECONDS):
                answers += self._version_refusal()
            if _silent(client, answers, self._timeout):
                raise TimeoutError("no answer")
        except ssl.SSLCertVerificationError as error:
            raise BrokerError(
                f"The certificate of {broker} is not trusted: {error.verify_message.rstrip('.')}. "
                "Check the host name and this machine's clock, and give a private authority as ca_file. "
                "`station fleet init` makes a set of certificates that works."
            ) from None
        except Exception as error:  # paho raises all manner of errors at a peer that does not speak MQTT.
            hang_up(client)
            cause = getattr(error, "strerror", None) or error
            raise BrokerError(
                f"Cannot reach {broker}: {cause}. Check the address, the network and that the broker runs."
            ) from None
        if not answers or answers[0].is_failure:
            hang_up(client)
        return client, answers[0] if answers else None

    def _version_refusal(self) -> list[ReasonCode]:
        """amqtt misreads a full request in version 5 and waits for ever. It does refuse a bare one."""
        probe = self._client(f"anuran-{secrets.token_hex(4)}", MQTTv5)
        answers = []
        with suppress(OSError):
            answers = self._dial(probe)
            _silent(probe, answers, self._timeout)
            probe.disconnect()
        hang_up(probe)
        return [answer for answer in answers if answer.value == _UNSUPPORTED_VERSION]

    def _client(self, client_id: str, protocol: MQTTProtocolVersion, clean_session: bool | None = None) -> Client:
        client = Client(
            CallbackAPIVersion.VERSION2, client_id, clean_session, protocol=protocol, reconnect_on_failure=False
        )
        client.connect_timeout = self._timeout
        if self._tls:
            client.tls_set_context(self._tls)
        return client

    def _dial(self, client: Client, **options: Any) -> list[ReasonCode]:
        """Send the request, and return the list in which the answer will appear."""
        answers: list[ReasonCode] = []

        def on_connect(client: Client, userdata: Any, flags: Any, reason: ReasonCode, properties: Any) -> None:
            self.receive_maximum = getattr(properties, "ReceiveMaximum", 65_535)
            answers.append(reason)

        client.on_connect = on_connect
        host, port, _ = self._settings.address
        client.connect(host, port, self._keepalive, **options)
        if isinstance(connection := client.socket(), socket.socket):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return answers


def _silent(client: Client, answers: list[ReasonCode], seconds: float) -> bool:
    """Whether the time passes with neither an answer nor a hang-up."""
    deadline = time.monotonic() + seconds
    # Not through `client.loop`, after which paho would write to a socket pair of its own with every packet.
    while not answers and (connection := client.socket()) is not None:
        with selectors.DefaultSelector() as selector:
            selector.register(connection, selectors.EVENT_READ)
            selector.select(0.1)
        if client.loop_read() or client.loop_write():
            break
        if not answers and time.monotonic() > deadline:
            return True
    return False


def hang_up(client: Client) -> None:
    """Close the socket with no goodbye, so that the broker publishes the will."""
    if (connection := client.socket()) is not None:
        connection.close()


def _password(settings: BrokerSettings) -> str | None:
    if (settings.password or settings.password_file) and not settings.username:
        raise StationError("A password for the broker needs a username.")
    if settings.password_file is None:
        return settings.password.get_secret_value() if settings.password else None
    try:
        return settings.password_file.read_text(encoding="utf-8-sig").strip("\r\n")
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", "it is not UTF-8 text")
        raise StationError(f"Cannot read the password file {settings.password_file}: {cause}.") from None


def _tls_context(settings: BrokerSettings) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=settings.ca_file)
        if settings.ca_file:
            # Python 3.13 wants extensions that a private authority made by Mosquitto's own recipe lacks.
            # The chain, the dates and the host name are checked as ever.
            context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if settings.cert_file:
            # Without a password, OpenSSL would wait for one at the terminal if the key is encrypted.
            context.load_cert_chain(settings.cert_file, settings.key_file, password="")
    except OSError as error:
        files = ", ".join(str(path) for path in (settings.ca_file, settings.cert_file, settings.key_file) if path)
        raise StationError(
            f"Cannot load {files}: {error.strerror}. Certificates and keys must be readable, unencrypted PEM files."
        ) from None
    return context
