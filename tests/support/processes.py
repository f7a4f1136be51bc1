import os
import shutil
import signal
import socket
import subprocess

import pytest

from tests.support.waiting import eventually


def missing(what, remedy):
    """Skip the test, except in CI, where nothing may go untested."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{what} is missing: {remedy}")


def program(*names, package, path=None):
    """The path of the first of these programs that is installed."""
    found = next(filter(None, (shutil.which(name, path=path) for name in names)), None)
    return found or missing(names[0], f"install the Debian package {package}")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


class Process:
    """A child process with a log file. It can be started again after it has ended."""

    stop_signal = signal.SIGKILL

    def __init__(self, command, log_path, **options):
        self.command = [str(word) for word in command]
        self.log_path = log_path
        self.options = options
        self.popen = None
        self.log_start = 0

    @property
    def pid(self):
        return self.popen.pid

    @property
    def alive(self):
        return self.popen is not None and self.popen.poll() is None

    @property
    def log(self):
        """What it has written since it was last started."""
        return self.log_path.read_bytes()[self.log_start :].decode(errors="replace")

    def is_ready(self):
        return True

    def start(self, *, wait=True):
        assert not self.alive, "already running"
        with self.log_path.open("ab") as log:
            self.log_start = log.tell()
            self.popen = subprocess.Popen(
                self.command, stdin=subprocess.DEVNULL, stdout=log, stderr=subprocess.STDOUT, **self.options
            )
        return self.wait_until_ready() if wait else self

    def wait_until_ready(self):
        eventually(lambda: not self.alive or self.is_ready(), timeout=90, interval=0.02)
        assert self.alive, f"{' '.join(self.command)} ended with {self.popen.returncode}:\n{self.log}"
        return self

    def wait(self, timeout=60):
        return self.popen.wait(timeout)

    def freeze(self):
        self.popen.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.popen.send_signal(signal.SIGCONT)

    def terminate(self):
        """Send SIGTERM and return at once. Follow it with `wait()`."""
        self.popen.terminate()

    def kill(self):
        self.popen.kill()
        self.wait()

    def stop(self):
        if self.alive:
            self.popen.send_signal(self.stop_signal)
            self.thaw()
            self.wait()

    def restart(self):
        self.stop()
        return self.start()

    def close(self):
        self.stop()

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *exception):
        self.close()


class Server(Process):
    def __init__(self, command, log_path, port, **options):
        super().__init__(command, log_path, **options)
        self.port = port

    def is_ready(self):
        return is_listening(self.port)
