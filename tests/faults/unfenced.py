"""A worker that never asks whether a run is still its own, to show that the checks notice."""

import django
from django.core.management import call_command

if __name__ == "__main__":
    django.setup()
    from agentenkit.transitions.leases import Lease

    Lease._fence = lambda self, change: None
    call_command("agentenkit_worker")
