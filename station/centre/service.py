"""The running centre: a database, a subscriber and a web server, and a broker unless one is named."""

import socket
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import uvicorn
from fastapi import FastAPI

from station.centre.database.connection import name_of, open_database
from station.centre.ingest.subscriber import Subscriber
from station.centre.sockets import listen
from station.centre.web.app import make_app
from station.centre.web.guard import is_loopback
from station.errors import StationError
from station.link.settings import BrokerSettings

if TYPE_CHECKING:
    from station.centre.alerts.service import AlertSettings


class WebSettings(NamedTuple):
    host: str = "127.0.0.1"
    port: int = 0
    password: str | None = None
    cert_file: Path | None = None
    key_file: Path | None = None
    behind_tls_proxy: bool = False


class Centre(NamedTuple):
    """`stopped` is set if the centre fails; leaving its context then raises the cause."""

    address: str
    broker: str
    database: str
    subscriber: Subscriber
    stopped: threading.Event

    @property
    def subscribed(self) -> threading.Event:
        return self.subscriber.subscribed


@contextmanager
def running_centre(
    database: str,
    broker: BrokerSettings,
    web: WebSettings,
    broker_port: int = 0,
    sound_quota_bytes: int | None = None,
    alerts: "AlertSettings | None" = None,
) -> Iterator[Centre]:
    """A port of 0 means any that is free. Alerts with no `pages_url` link to the pages' own address."""
    stop = threading.Event()
    with ExitStack() as stack:
        listener = stack.enter_context(_listen(web))
        engine = open_database(database)
        stack.callback(engine.dispose)
        if broker.broker is None:
            from station.centre.broker import embedded_broker  # Slow to import, and a fleet has no use for it.

            broker = BrokerSettings(broker=stack.enter_context(embedded_broker(broker_port)))
        subscriber = Subscriber(engine, broker, sound_quota_bytes)
        server = _server(make_app(engine, subscriber, web.password), web)
        address = _address(web, listener)
        work = [partial(subscriber.run, stop), partial(server.run, [listener])]
        if alerts:
            from station.centre.alerts.service import Alerts  # Apprise is slow to import.

            settings = alerts._replace(pages_url=alerts.pages_url or address)
            work.append(partial(Alerts(engine, settings, lambda: subscriber.trouble).run, stop))

        threads = stack.enter_context(ThreadPoolExecutor(len(work), "centre"))
        jobs = [threads.submit(task) for task in work]
        for job in jobs:
            job.add_done_callback(lambda _: stop.set())
        try:
            while not (stop.wait(0.02) or (server.started and subscriber.opened.is_set())):
                pass
            if not stop.is_set():
                yield Centre(address, str(broker.broker), name_of(engine), subscriber, stop)
        finally:
            stop.set()
            server.should_exit = True
        for job in jobs:
            job.result()


@contextmanager
def serving(app: FastAPI, web: WebSettings) -> Iterator[str]:
    """Serve pages with no broker behind them, and give their address."""
    with _listen(web) as listener, ThreadPoolExecutor(1, "pages") as threads:
        server = _server(app, web)
        job = threads.submit(server.run, [listener])
        try:
            while not server.started and not wait([job], 0.02).done:
                pass
            if server.started:
                yield _address(web, listener)
        finally:
            server.should_exit = True
        job.result()


def _address(web: WebSettings, listener: socket.socket) -> str:
    host = f"[{web.host}]" if ":" in web.host else web.host
    host = socket.gethostname() if web.host in ("0.0.0.0", "::") else host
    return f"{'https' if web.cert_file else 'http'}://{host}:{listener.getsockname()[1]}/"


def _listen(web: WebSettings) -> socket.socket:
    if not is_loopback(web.host) and not web.password:
        raise StationError(
            f"The pages give the positions of protected species, so serving them on {web.host!r} needs a password. "
            "Give --web-password-file."
        )
    if not is_loopback(web.host) and not web.cert_file and not web.behind_tls_proxy:
        raise StationError(
            f"On {web.host!r} the password and the positions would travel unencrypted. Give --web-cert-file and "
            "--web-key-file, or --behind-tls-proxy if a proxy in front of the centre provides HTTPS."
        )
    return listen(web.host, web.port, "the pages", "Change --host or --port.")


def _server(app: FastAPI, web: WebSettings) -> uvicorn.Server:
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        lifespan="off",
        ws="none",
        timeout_graceful_shutdown=3,
        ssl_certfile=web.cert_file,
        ssl_keyfile=web.key_file,
    )
    try:
        config.load()
    except OSError as error:
        raise StationError(f"Cannot load the certificate {web.cert_file} and its key: {error.strerror}.") from None
    return uvicorn.Server(config)
