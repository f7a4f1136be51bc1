"""A host's router whose replica fails every read that agentenkit makes, or that touches one of its rows."""

import sys
from pathlib import Path

PACKAGE = str(Path(__file__).parents[2] / "agentenkit")


def called_by_the_app():
    frame = sys._getframe()
    while frame and not frame.f_code.co_filename.startswith(PACKAGE + "/"):
        frame = frame.f_back
    return frame is not None


class DeadReplica:
    def db_for_read(self, model, **hints):
        """No database has that alias. The tests' and Django's own reads of other models go to the default one."""
        return "dead replica" if model._meta.app_label == "agentenkit" or called_by_the_app() else "default"

    def db_for_write(self, model, **hints):
        return "default"
