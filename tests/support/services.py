"""PostgreSQL and Redis from the machine's binaries, on free loopback ports. A restart keeps the port."""

import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psycopg
import redis

from tests.support.processes import Server, free_port, missing, program

PGBOUNCER = """\
[databases]
* = host=127.0.0.1 port={server_port} user=postgres
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
server_round_robin = 1
"""


def postgres_program(name):
    # Debian keeps the server's programs off the PATH.
    folders = [*map(str, sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)), os.environ["PATH"]]
    return program(name, package="postgresql", path=os.pathsep.join(folders))


def pgvector_program(name):
    """Debian has no package of pgvector, so this is another PostgreSQL, in the folder that PGVECTOR_PREFIX names."""
    path = Path(os.environ.get("PGVECTOR_PREFIX", ""), "bin", name)
    how = "run `micromamba create -p DIR -c conda-forge postgresql pgvector`, and set PGVECTOR_PREFIX=DIR"
    return str(path) if path.is_absolute() and path.exists() else missing("pgvector", how)


class Postgres(Server):
    stop_signal = signal.SIGINT  # "fast" shutdown, which does not wait for clients

    def __init__(self, directory, *, pgvector=False):
        initdb, postgres = map(pgvector_program if pgvector else postgres_program, ["initdb", "postgres"])
        # Not under `directory`, which only its owner may enter: PostgreSQL refuses to run as root.
        self.data = tempfile.mkdtemp(prefix="agentenkit-postgres-")
        options = {"cwd": self.data}
        if os.geteuid() == 0:
            shutil.chown(self.data, "nobody")
            options["user"] = "nobody"
        subprocess.run(
            [initdb, "-D", self.data, "-U", "postgres", "--auth=trust", "--no-sync", "--no-locale", "-E", "UTF8"],
            check=True,
            stdout=subprocess.DEVNULL,
            **options,
        )
        port = free_port()
        command = [postgres, "-D", self.data, "-h", "127.0.0.1", "-p", port, "-k", "", "-F", "-N", 200]
        super().__init__(command, directory / "postgres.log", port, **options)
        self.url = f"postgres://postgres@127.0.0.1:{port}/postgres"

    def is_ready(self):
        try:
            psycopg.connect(self.url).close()
        except psycopg.OperationalError:
            return False
        return True

    def dump(self):
        command = [postgres_program("pg_dump"), "--inserts", self.url]
        lines = subprocess.run(command, check=True, capture_output=True).stdout.splitlines()
        # Those with a backslash are for psql.
        return b"\n".join(line for line in lines if not line.startswith(b"\\"))

    def restore(self, dump):
        with psycopg.connect(self.url) as database:
            database.execute(dump)

    def close(self):
        self.stop()
        shutil.rmtree(self.data)


class Redis(Server):
    """Saves nothing, so a restart also empties it."""

    def __init__(self, directory):
        port = free_port()
        command = [program("redis-server", package="redis-server"), "--bind", "127.0.0.1", "--port", port, "--save", ""]
        super().__init__(command, directory / "redis.log", port, cwd=directory)
        self.url = f"redis://127.0.0.1:{port}/0"

    def client(self):
        return redis.Redis.from_url(self.url)

    def flush(self):
        with self.client() as client:
            client.flushall()


class PgBouncer(Server):
    """Pools by transaction, so that one client's statements meet several of the server's sessions."""

    def __init__(self, postgres):
        port, folder = free_port(), Path(postgres.data)
        (folder / "pgbouncer.ini").write_text(PGBOUNCER.format(port=port, server_port=postgres.port))
        binary = program("pgbouncer", package="pgbouncer", path=f"/usr/sbin{os.pathsep}{os.environ['PATH']}")
        options = {"user": "nobody"} if os.geteuid() == 0 else {}
        super().__init__([binary, folder / "pgbouncer.ini"], folder / "pgbouncer.log", port, cwd=folder, **options)
        self.url = f"postgres://postgres@127.0.0.1:{port}/postgres"
