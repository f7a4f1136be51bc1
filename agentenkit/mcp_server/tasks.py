"""The protocol's Tasks extension, which the SDK leaves to servers. A task is a run, and has its id."""

from typing import Any

from mcp import Method, types
from pydantic import ConfigDict

from agentenkit.mcp_server.outcomes import Outcome
from agentenkit.mcp_server.results import Renderer

EXTENSION = "io.modelcontextprotocol/tasks"
POLL_MS = {"working": 1000, "waiting": 3000}


class Params(types.RequestParams):
    task_id: str


class Result(types.Result):
    model_config = ConfigDict(extra="allow")


GET, UPDATE, CANCEL = (
    Method(f"tasks/{name}", Params, Result, name_param="taskId") for name in ("get", "update", "cancel")
)


def summary(outcome: Outcome, renderer: Renderer) -> dict[str, Any]:
    run = outcome.run
    task: dict[str, Any] = {
        "taskId": str(run.pk),
        # A run that failed is a tool's error, and "failed" is only for the protocol's.
        "status": "working" if outcome.is_open else "cancelled" if outcome.state == "cancelled" else "completed",
        "createdAt": run.created_at.astimezone().isoformat(),
        "lastUpdatedAt": (run.ended_at or run.thread.updated_at).astimezone().isoformat(),
        "ttlMs": None,
    }
    if outcome.is_open:
        task["pollIntervalMs"] = POLL_MS[outcome.state]
    if outcome.pending:
        task["statusMessage"] = "\n".join(f"{each.label} {renderer.card_url(each)}".strip() for each in outcome.pending)
    return task


def details(outcome: Outcome, renderer: Renderer, requests: dict[str, types.ElicitRequest]) -> Result:
    task = summary(outcome, renderer)
    if requests:
        task |= {"status": "input_required", "inputRequests": {key: dump(each) for key, each in requests.items()}}
    elif task["status"] == "completed":
        task["result"] = dump(renderer.result(outcome))
    return Result.model_validate(task)


def dump(model: Any) -> dict[str, Any]:
    return dict(model.model_dump(mode="json", by_alias=True, exclude_none=True))
