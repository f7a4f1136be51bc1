import os
import subprocess
import sys

from tests.support.sites import ROOT


def test_the_console_works_in_an_awkward_host(tmp_path, mock_model):
    env = os.environ | {
        "DJANGO_SETTINGS_MODULE": "tests.admin.host.settings",
        "TEST_DATABASE_URL": f"sqlite:///{tmp_path}/db.sqlite3",
        "TEST_MODEL_URL": mock_model.url,
    }
    for command in (["migrate", "--run-syncdb"], ["shell", "--no-imports", "-c", "import tests.admin.host.tour"]):
        done = subprocess.run(
            [sys.executable, "-m", "django", *command], cwd=ROOT, env=env, capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, done.stderr
