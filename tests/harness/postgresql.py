"""A real PostgreSQL server, from conda-forge, on loopback."""

import contextlib
import itertools
import os
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import psycopg

from tests.harness import programs
from tests.harness.processes import free_port

VERSION = "postgresql=18"
# It refuses to run as root, so root runs it in a user namespace under another id.
_AS_USER = ["unshare", "--user", "--map-user=1000", "--map-group=1000"] if os.geteuid() == 0 else []


class Postgresql:
    def __enter__(self):
        self._programs = programs.conda(VERSION)
        self._folder = tempfile.TemporaryDirectory(prefix="pratique-postgresql-")
        self._numbers = itertools.count()
        self.port = free_port()
        options = [
            "--username=pratique",
            "--auth=trust",
            "--encoding=UTF8",
            "--locale=C",
            "--no-sync",
        ]
        subprocess.run(
            [*_AS_USER, self._programs / "initdb", *options, self._folder.name],
            check=True,
            capture_output=True,
        )
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        self._folder.cleanup()

    def start(self):
        options = ["-D", self._folder.name, "-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        self._process = subprocess.Popen(
            [*_AS_USER, self._programs / "postgres", *options], stderr=subprocess.DEVNULL
        )
        _await_answer(self._process, self._url("postgres"))

    @contextlib.contextmanager
    def pooled_database(self):
        """The URL of a new database behind a real PgBouncer in transaction mode."""
        root = programs.debian("pgbouncer", '?name("^libc-?ares2$|^libevent-2") ?not(?virtual)')
        libraries = os.pathsep.join(map(str, root.glob("usr/lib/*-linux-*")))
        port = free_port()
        url = self.new_database().replace(f":{self.port}/", f":{port}/")
        settings = Path(self._folder.name, "pgbouncer.ini")
        settings.write_text(
            f"[databases]\n* = host=127.0.0.1 port={self.port} user=pratique\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = any\npool_mode = transaction\nserver_round_robin = 1\n"
        )
        command = [*_AS_USER, root / "usr/sbin/pgbouncer", "--quiet", settings]
        with subprocess.Popen(command, env={**os.environ, "LD_LIBRARY_PATH": libraries}) as process:
            try:
                _await_answer(process, url)
                yield url
            finally:
                process.kill()

    @property
    def pid(self):
        return self._process.pid

    def stop(self):
        """At once, as in a crash."""
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()

    def new_database(self):
        name = f"test_{next(self._numbers)}"
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self._url(name)

    def _url(self, database):
        return f"postgresql://pratique@127.0.0.1:{self.port}/{database}"


def _await_answer(process, url):
    for _ in range(1200):
        assert process.poll() is None, "The server did not start"
        try:
            return psycopg.connect(url).close()
        except psycopg.OperationalError:
            time.sleep(0.05)
    raise AssertionError("The server did not answer")
