import fcntl
import subprocess
from pathlib import Path

from tests.support.processes import missing, program

TESTS = Path(__file__).parents[1]


def install():
    """Install tests/package.json unless that is done, and return the node_modules folder."""
    npm = program("npm", package="npm")
    manifest, modules = TESTS / "package.json", TESTS / "node_modules"
    installed = modules / ".installed"
    with manifest.open() as file:
        fcntl.flock(file, fcntl.LOCK_EX)  # other pytest processes share the folder
        wanted = file.read()
        if not (installed.exists() and installed.read_text() == wanted):
            command = [npm, "install", "--no-package-lock", "--ignore-scripts", "--no-audit", "--no-fund"]
            done = subprocess.run(command, cwd=TESTS, capture_output=True, text=True, check=False)
            if done.returncode:
                missing("tests/node_modules", f"`npm install` failed:\n{done.stderr}")
            installed.write_text(wanted)
    return modules
