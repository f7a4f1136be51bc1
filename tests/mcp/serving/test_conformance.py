"""Runs npm's @modelcontextprotocol/conformance against a site."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatch
from importlib.resources import files

import pytest

from tests.mcp.serving.clients import NEW, OLD
from tests.mcp.serving.conforming import AUTHENTICATE
from tests.support.users import make_user

pytestmark = pytest.mark.once

# The suite needs Node 22, and Debian's is older.
NODE = files("playwright") / "driver/node"
# As "scenario:check".
DOES_NOT_APPLY = {
    "Only tools are served": [
        *("resources-*", "prompts-*", "completion-*", "logging-*", "sep-2164-resource-not-found:*"),
        *("caching:*-prompts-list-*", "caching:*-resources-*"),
    ],
    "No notifications are sent": ["tools-call-with-*", "server-stateless:*-no-log-without-loglevel"],
    "There are no sessions": ["server-sse-*-session"],
    "A client is never asked for a form, a sample or its roots": [
        *("tools-call-elicitation:*", "tools-call-sampling:*", "elicitation-*", "input-required-result-*"),
        "tasks-dispatch-and-envelope:*-complete-on-non-task-responses",
        *("tasks-mrtr-*", "server-stateless:*-no-independent-requests-on-stream"),
    ],
    "No tool requires a capability": [
        *("server-stateless:*-rejects-undeclared-capability", "server-stateless:*-missing-capability-http-400"),
        "tasks-required-task-error:*",
    ],
    "No argument is mirrored in a header": ["http-custom-header-server-validation:*"],
    "A tool's failure is never the protocol's": ["tasks-lifecycle:*-tasks-get-status-failed"],
}


def test_every_check_that_applies_passes(make_site, node_modules, tmp_path):
    site = make_site(agentenkit={"AUTHENTICATE": AUTHENTICATE, "MAX_SENDS_PER_MINUTE": 1000})
    make_user()

    def checks(revision):
        command = [NODE, node_modules / "@modelcontextprotocol/conformance/dist/index.js", "server"]
        options = ["--url", f"{site.url}/mcp/served_conforming/", "--requirements", revision, "-o", tmp_path / revision]
        # It exits with 1 for the checks that do not apply.
        done = subprocess.run([*command, *options], capture_output=True, text=True, timeout=240, check=False)
        assert (tmp_path / revision).exists(), done.stderr
        return [
            # A folder is named server-<scenario>-<time>.
            (f"{file.parent.name[7:].rsplit('-', 6)[0]}:{check['id']}", check)
            for file in tmp_path.glob(f"{revision}/*/checks.json")
            for check in json.loads(file.read_text())
        ]

    with ThreadPoolExecutor() as pool:
        old, new = pool.map(checks, [OLD, NEW])
    failed = {name: check.get("errorMessage") for name, check in old + new if check["status"] in ("FAILURE", "WARNING")}
    patterns = [pattern for group in DOES_NOT_APPLY.values() for pattern in group]
    assert {name: why for name, why in failed.items() if not any(fnmatch(name, each) for each in patterns)} == {}
    assert [each for each in patterns if not any(fnmatch(name, each) for name in failed)] == []
    for found in (old, new):
        passed = [name for name, check in found if check["status"] == "SUCCESS"]
        assert "tools-call-mixed-content:tools-call-mixed-content" in passed
        assert not [name for name, check in found if "wire-schema" in name and check["status"] == "FAILURE"]
        print(len([name for name in passed if not any(fnmatch(name, each) for each in patterns)]), "passed")
