"""Processes forked from one that has loaded the libraries, since that is most of the time that a start takes."""

import gc
import multiprocessing
import os
import runpy
import subprocess
import sys

# Only what needs no settings, and starts no thread or event loop.
LIBRARIES = [
    "aiohttp",
    "celery.apps.worker",
    "celery.bin.celery",
    "cryptography.x509",
    "django.contrib.admin",
    "django.core.management.base",
    "django.test",
    "genai_prices.data",
    "openai.resources.chat",
    "psycopg",
    "pydantic_ai.direct",
    "pydantic_ai.models.openai",
    "pydantic_ai.providers.openai",
    "pytest",
    "redis",
    "requests",
    "twisted.web.http",
    __name__,
]

context = multiprocessing.get_context("forkserver")
context.set_forkserver_preload(LIBRARIES)


def run_module(arguments, log_path, env):
    gc.freeze()  # A collection would copy every page of the libraries.
    with log_path.open("ab") as log:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log.fileno(), stream.fileno())
            stream.reconfigure(line_buffering=True)
    os.environ.clear()
    os.environ.update(env)
    sys.path[:0] = env["PYTHONPATH"].split(os.pathsep)
    sys.argv[:] = arguments
    runpy.run_module(arguments[0], run_name="__main__", alter_sys=True)


class Fork(context.Process):
    """With what a `Process` asks of `Popen`."""

    @property
    def returncode(self):
        return self.exitcode

    def poll(self):
        return self.exitcode

    def send_signal(self, number):
        if self.exitcode is None:
            os.kill(self.pid, number)

    def wait(self, timeout):
        self.join(timeout)
        if self.exitcode is None:
            raise subprocess.TimeoutExpired(self.name, timeout)
        return self.exitcode
