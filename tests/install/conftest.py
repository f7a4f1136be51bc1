import shutil
import subprocess
import sys

import pytest

from tests.support.processes import program
from tests.support.sites import ROOT


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr


def install(requirement, target):
    """Only agentenkit itself. What it depends on is in this environment already."""
    options = ["--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir", "--target", target]
    run(sys.executable, "-m", "pip", "install", *options, requirement)
    return target


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    directory = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", directory, ROOT)
    (built,) = directory.glob("*.whl")
    return built


@pytest.fixture(scope="session")
def from_wheel(wheel, tmp_path_factory):
    return install(wheel, tmp_path_factory.mktemp("packages"))


@pytest.fixture(scope="session")
def from_git(tmp_path_factory):
    """From a repository of the files as they are now, committed or not."""
    git, repository = program("git", package="git"), tmp_path_factory.mktemp("repository")
    shutil.copytree(ROOT / "agentenkit", repository / "agentenkit")
    for file in filter(lambda path: path.is_file() and path.name != ".git", ROOT.iterdir()):
        shutil.copy(file, repository)
    identity = ["-c", "user.name=Tests", "-c", "user.email=tests@example.com", "-c", "commit.gpgsign=false"]
    for arguments in (["init"], ["add", "."], [*identity, "commit", "--message", "The package"]):
        run(git, *arguments, cwd=repository)
    # Older pips refuse a URL with no host.
    return install(f"agentenkit @ git+file://localhost{repository}", tmp_path_factory.mktemp("packages"))
