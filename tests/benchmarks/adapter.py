"""Our site for load.py, when that is run by hand. `make bench ARGS=--serve` prints the command."""

import json
import os
from pathlib import Path

from tests.benchmarks.clients import adapter

logins = json.loads(Path(os.environ["LOGINS"]).read_text())
open_chat = adapter(os.environ["CLIENT"], logins, os.environ["AGENT"])
