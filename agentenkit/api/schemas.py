"""The request bodies. Only types are checked here: the actions check everything else."""

import uuid
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveInt
from pydantic.alias_generators import to_camel

from agentenkit.definitions.agents import IfBusy

Name = Annotated[str, Field(min_length=1)]


class Input(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, strict=True)


class ThreadInput(Input):
    thread_id: Name


class Attachment(Input):
    url: Name
    media_type: str | None = None
    name: str | None = None


class Send(Input):
    model_config = ConfigDict(extra="allow")

    prompt: str = ""
    agent: str | None = None
    thread_id: str | None = None
    subject: str | None = None
    client_message_id: str | None = None
    edit_message_id: str | None = None
    remove_attachments: Annotated[list[str], Field(fail_fast=True)] | None = None
    run_id: Annotated[uuid.UUID, Field(strict=False)] | None = None
    if_busy: IfBusy | None = None
    max_steps: PositiveInt | None = None
    model: str | None = None
    provider_options: dict[str, Any] | None = None
    attachments: Annotated[list[Attachment], Field(fail_fast=True)] | None = None


class Control(ThreadInput):
    action: Literal["stop", "retry", "regenerate", "remove"] | None = None
    run_id: Name | None = None
    model: str | None = None


class Respond(ThreadInput):
    tool_call_id: Name
    approved: bool
    arguments: dict[str, Any] | None = None
    reason: str | None = None
    payload: Any = None
    version: int | None = None


class SetState(ThreadInput):
    value: dict[str, Any] | None = None
    patch: list[Any] | None = None


class Rate(ThreadInput):
    entry_id: Name
    rating: Literal["up", "down"] | None
    comment: str | None = None


class Rename(ThreadInput):
    title: str
