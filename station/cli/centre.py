import gc
import signal
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

import click

from station.cli.link_options import broker_options
from station.errors import StationError, needs_extra

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
PORT = click.IntRange(0, 65535)


@click.command()
@click.option(
    "--db", metavar="URL", help="SQLite file or postgresql:// URL.  [default: ~/.local/state/anuran-centre/centre.db]"
)
@click.option("--port", type=PORT, default=8080, show_default=True, metavar="N", help="Port of the pages; 0 takes any.")
@click.option(
    "--host",
    default="127.0.0.1",
    show_default=True,
    help="Address of the pages. Any but loopback needs a password and TLS.",
)
@click.option("--web-password-file", type=FILE, help="File that holds the password for the pages and the API.")
@click.option("--web-cert-file", type=FILE, help="Certificate, to serve the pages over HTTPS.")
@click.option("--web-key-file", type=FILE, help="Key of that certificate.")
@click.option("--behind-tls-proxy", is_flag=True, help="A proxy in front of the pages provides HTTPS.")
@click.option(
    "--broker-port", type=PORT, default=1883, show_default=True, metavar="N", help="Port of the embedded broker."
)
@click.option(
    "--sound-quota-mb",
    type=click.IntRange(0),
    default=2000,
    show_default=True,
    metavar="N",
    help="Room for excerpts. Reviewed ones are always kept.",
)
@click.option(
    "--notify",
    multiple=True,
    envvar="ANURAN_NOTIFY",
    show_envvar=True,
    metavar="URL",
    help="Send alerts to this Apprise URL. May be repeated.",
)
@click.option(
    "--digest",
    type=click.DateTime(["%H:%M"]),
    metavar="HH:MM",
    help="Also send a digest each day, by this machine's clock.",
)
@click.option("--public-url", metavar="URL", help="The pages' address for links in alerts.  [default: their own]")
@broker_options
def command(
    db: str | None,
    port: int,
    host: str,
    web_password_file: Path | None,
    web_cert_file: Path | None,
    web_key_file: Path | None,
    behind_tls_proxy: bool,
    broker_port: int,
    sound_quota_mb: int,
    notify: tuple[str, ...],
    digest: datetime | None,
    public_url: str | None,
    broker: dict[str, Any],
) -> None:
    """Store every station's records, and show the season in a browser.

    Without --broker, an embedded broker serves this machine alone.
    """
    from station.link.settings import BrokerSettings, checked

    settings = checked(BrokerSettings, **broker)
    if broker and not settings.broker:
        raise click.UsageError("Options for a broker need its address, as --broker.")
    if web_key_file and not web_cert_file:
        raise click.UsageError("--web-key-file needs --web-cert-file.")
    if digest and not notify:
        raise click.UsageError("--digest needs --notify.")
    if public_url and not public_url.startswith(("http://", "https://")):
        raise click.UsageError("--public-url must begin with https:// or http://.")
    password = _read_password(web_password_file) if web_password_file else None
    with needs_extra("centre"):
        from station.centre.database.connection import default_database
        from station.centre.service import WebSettings, running_centre

        web = WebSettings(host, port, password, web_cert_file, web_key_file, behind_tls_proxy)
        alerts = None
        if notify:
            from station.centre.alerts.service import AlertSettings

            alerts = AlertSettings(notify, digest.time() if digest else None, public_url or "")
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with (
            suppress(KeyboardInterrupt),
            running_centre(
                db or default_database(), settings, web, broker_port, sound_quota_mb * 10**6, alerts
            ) as centre,
        ):
            if not settings.broker:
                centre.subscribed.wait(10)
            click.echo(f"Pages:    {centre.address}\nBroker:   {centre.broker}\nDatabase: {centre.database}")
            # Batches and pages make many short-lived objects, and the collector's usual pace slows them.
            gc.freeze()
            gc.set_threshold(100_000)
            centre.stopped.wait()


def _read_password(path: Path) -> str:
    try:
        password = path.read_text(encoding="utf-8-sig").strip()
    except UnicodeError:
        raise StationError(f"{path} is not UTF-8 text. Save the password again as UTF-8.") from None
    if not password or "\n" in password:
        raise StationError(f"{path} must hold the password for the pages, on one line.")
    return password
