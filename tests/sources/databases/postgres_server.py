"""A real PostgreSQL server in a temporary directory, reached only through its own socket."""

import os
import shutil
import subprocess
from pathlib import Path
from urllib.parse import quote

PASSWORD = "s3cret/p@ss word"
PORT = 54329  # It only names the socket's file: the server does not listen on TCP.


def find_binaries():
    """The directory that holds `initdb`, or None. Debian keeps it off the PATH."""
    found = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None
    )
    return Path(found).resolve().parent if found else None


class PostgresServer:
    def __init__(self, binaries, directory):
        self.directory = directory
        self._binaries = binaries
        # PostgreSQL refuses to run as root.
        self._user = "nobody" if os.geteuid() == 0 else None
        if self._user:
            shutil.chown(directory, self._user)
        (directory / "password").write_text(PASSWORD)
        options = ["-U", "admin", "--pwfile=password", "-A", "scram-sha-256", "-E", "UTF8"]
        self._run("initdb", "-D", "data", "--no-sync", "--no-locale", *options)

    def url(self, database, user="admin", password=PASSWORD):
        login = f"{user}:{quote(password, safe='')}" if password else user
        return f"postgresql://{login}@/{database}?host={self.directory}&port={PORT}"

    def start(self):
        options = f"-k {self.directory} -p {PORT} -c listen_addresses= -c fsync=off"
        self._run("pg_ctl", "start", "-D", "data", "-l", "log", "-o", options)

    def stop(self):
        self._run("pg_ctl", "stop", "-D", "data", "-m", "fast")

    def execute(self, database, script):
        """Run statements as the administrator, and return the rows of the first."""
        import psycopg

        with psycopg.connect(self.url(database), autocommit=True) as connection:
            cursor = connection.execute(script)
            return cursor.fetchall() if cursor.description else None

    def _run(self, program, *arguments):
        subprocess.run(
            [self._binaries / program, *arguments],
            cwd=self.directory,
            env={"PATH": os.defpath},
            user=self._user,
            stdout=subprocess.DEVNULL,
            check=True,
        )
