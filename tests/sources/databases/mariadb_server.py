"""A real MariaDB server in a temporary directory, reached only through its own socket."""

import os
import shutil
import subprocess
from contextlib import closing, suppress
from urllib.parse import quote

from tests.support.command import wait_until

_PATH = os.pathsep.join([os.environ.get("PATH", os.defpath), "/usr/sbin"])


def find_program(name="mariadbd"):
    return shutil.which(name, path=_PATH)


class MariadbServer:
    def __init__(self, directory):
        self.directory = directory
        self._socket = directory / "socket"
        self._options = [
            "--no-defaults",
            f"--datadir={directory / 'data'}",
            "--innodb-log-file-size=4M",
        ]
        self._options += ["--user=root"] * (os.geteuid() == 0)
        install = [find_program("mariadb-install-db"), *self._options, "--skip-test-db"]
        install.append("--auth-root-authentication-method=normal")
        subprocess.run(install, env={"PATH": _PATH}, stdout=subprocess.DEVNULL, check=True)

    def url(self, user="root", password="", database="shop"):
        login = f"{user}:{quote(password, safe='')}" if password else user
        return f"mysql://{login}@localhost/{database}?socket={self._socket}"

    def start(self):
        options = ["--skip-networking", f"--socket={self._socket}", "--log-error=log"]
        self._process = subprocess.Popen([find_program(), *self._options, *options])
        wait_until(self._is_up)

    def stop(self):
        self._process.terminate()
        self._process.wait()

    def connect(self):
        import pymysql

        return pymysql.connect(unix_socket=str(self._socket), user="root", autocommit=True)

    def execute(self, *statements):
        """Run statements as root, and return the rows of the last."""
        with closing(self.connect()) as connection, connection.cursor() as cursor:
            for statement in statements:
                cursor.execute(statement)
            return list(cursor.fetchall())

    def _is_up(self):
        import pymysql

        assert self._process.poll() is None, "MariaDB did not start"
        with suppress(pymysql.OperationalError):
            return self._socket.exists() and bool(self.execute("SELECT 1"))
        return False
