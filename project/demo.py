"""What `make demo` runs: migrate, seed, and keep the site's processes going until Ctrl-C."""

import argparse
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import closing, suppress
from http.client import HTTPConnection

import django
from django.core.management import CommandError, call_command
from django.core.management.utils import get_random_secret_key
from django.db import OperationalError, connection

from project import environment

HOST = "127.0.0.1"
GRACE_SECONDS = 10

Child = subprocess.Popen[bytes]


def stored_secret_key() -> str:
    """Made on the first start, so that no two checkouts share one."""
    path = environment.DATA_DIR / "secret_key"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(mode=0o600)
        path.write_text(get_random_secret_key())
    return path.read_text()


def require_free(port: int) -> None:
    try:
        socket.create_server((HOST, port)).close()
    except (OSError, OverflowError) as error:
        sys.exit(f"Cannot serve on port {port}: {error}. Pick another, as in `make demo PORT=8001`.")


def prepare_database() -> None:
    try:
        call_command("migrate", verbosity=0, skip_checks=False)
        call_command("seed")
    except (CommandError, OperationalError) as error:
        sys.exit(f"The demo cannot start. {error}")
    connection.close()
    if hasattr(connection, "close_pool"):
        connection.close_pool()


def start(*arguments: str) -> Child:
    return subprocess.Popen([sys.executable, *arguments], cwd=environment.BASE_DIR)  # noqa: S603


def stop(children: list[Child]) -> None:
    for child in children:
        child.terminate()
    for child in children:
        with suppress(subprocess.TimeoutExpired, KeyboardInterrupt):
            child.wait(GRACE_SECONDS)
        child.kill()
        child.wait()


def answers(port: int) -> bool:
    """The first request also starts the embedded worker, which resumes the runs of the last start."""
    with suppress(OSError), closing(HTTPConnection(HOST, port, timeout=30)) as client:
        client.request("GET", "/accounts/login/")
        return bool(client.getresponse().read())
    return False


def banner(port: int) -> str:
    from project.shop.logins import PASSWORD, ROLES

    model = environment.model()
    if environment.is_scripted():
        model = "scripted (set ANTHROPIC_API_KEY, OPENAI_API_KEY or GOOGLE_API_KEY for a real one)"
    worker = "agentenkit_worker, through Redis" if environment.REDIS_URL else "embedded in the web process"
    return "\n".join(
        [
            f"\nThe demo is at http://{HOST}:{port}/\n",
            *(f"  {f'{username} / {PASSWORD}':<17} {role}" for username, role in ROLES.items()),
            f"\n  Model:    {model}\n  Database: {connection.display_name}\n  Worker:   {worker}\n",
            "Ctrl-C stops it.\n",
        ]
    )


def serve(port: int) -> None:
    children = [start("-m", "daphne", "--verbosity=0", f"--bind={HOST}", f"--port={port}", "project.asgi:application")]
    try:
        if environment.REDIS_URL:
            children.append(start("manage.py", "agentenkit_worker"))
        announced = False
        while all(child.poll() is None for child in children):
            if not announced and (announced := answers(port)):
                print(banner(port), flush=True)  # noqa: T201
            time.sleep(0.2)
        sys.exit("One of the demo's processes has ended, so the demo stops.")
    finally:
        stop(children)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8000)
    port = parser.parse_args().port
    require_free(port)
    os.environ["DJANGO_SETTINGS_MODULE"] = "project.settings"
    os.environ["DEMO_LOGINS"] = "1"
    os.environ.setdefault("SITE_URL", f"http://{HOST}:{port}")
    os.environ["SECRET_KEY"] = os.environ.get("SECRET_KEY") or stored_secret_key()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        django.setup()
        prepare_database()
        serve(port)


if __name__ == "__main__":
    main()
