"""A real PostgreSQL server of the tests' own, on loopback."""

import os
import secrets
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psycopg

from tests.support import missing
from tests.support.mosquitto import free_port, until


def _program(name):
    debian = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))
    return (debian and debian[-1]) or shutil.which(name) or missing("PostgreSQL is not installed")


class Postgres:
    """Its files go in a temporary folder, unless a `folder` is given in which to keep them."""

    def __init__(self, folder=None):
        self.port = free_port()
        self._kept = folder is not None
        self._folder = Path(folder or tempfile.mkdtemp(prefix="anuran-postgres-"))
        # PostgreSQL refuses to run as root.
        self._options = {"cwd": "/"} | ({"user": "nobody"} if os.geteuid() == 0 else {})

    def url(self):
        return f"postgresql://centre@127.0.0.1:{self.port}/postgres"

    def new_database(self):
        """The URL of an empty schema, which is far quicker to make than a database."""
        name = f"test_{secrets.token_hex(4)}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE SCHEMA {name}")
        return f"{self.url()}?options=-csearch_path%3D{name}"

    def start(self):
        command = [_program("postgres"), "-D", self._folder, "-p", str(self.port), "-h", "127.0.0.1", "-k", ""]
        self._process = subprocess.Popen(command, stderr=subprocess.DEVNULL, **self._options)
        until(self._answers, 60)

    def crash(self):
        """Stop at once, with no checkpoint: the next start recovers from the log."""
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()

    def _answers(self):
        assert self._process.poll() is None, "PostgreSQL did not start"
        try:
            psycopg.connect(self.url()).close()
        except psycopg.OperationalError:
            return False
        return True

    def __enter__(self):
        if not (self._folder / "PG_VERSION").exists():
            self._folder.mkdir(parents=True, exist_ok=True)
            if "user" in self._options:
                shutil.chown(self._folder, "nobody")
            command = [_program("initdb"), self._folder, "-U", "centre", "-A", "trust", "-E", "UTF8", "--no-sync"]
            subprocess.run([*command, "--locale=C"], check=True, capture_output=True, **self._options)
        self.start()
        return self

    def __exit__(self, *_):
        if self._kept:
            self._process.send_signal(signal.SIGINT)
            self._process.wait()
        else:
            self.crash()
            shutil.rmtree(self._folder)
