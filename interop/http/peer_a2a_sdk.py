"""The A2A project's own client, for the methods that graph-agents-cli does not call. It parses every reply strictly."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import httpx
import pytest
from a2a.client import Client, ClientConfig, create_client
from a2a.types import (
    CancelTaskRequest,
    GetTaskRequest,
    ListTasksRequest,
    SendMessageRequest,
    SubscribeToTaskRequest,
    Task,
    TaskState,
)
from a2a.utils.errors import TaskNotCancelableError, TaskNotFoundError
from google.protobuf.json_format import MessageToDict, ParseDict  # type: ignore[import-untyped]
from served import TOKEN, WRITE, Served, serving

from sandbox import TIMEOUT, Json, Sandbox, say


@asynccontextmanager
async def connected(lev: Served, streaming: bool) -> AsyncIterator[Client]:
    async with httpx.AsyncClient(
        headers={"Authorization": f"Bearer {TOKEN}"}, trust_env=False, timeout=TIMEOUT
    ) as http:
        yield await create_client(lev.url, ClientConfig(streaming=streaming, httpx_client=http))


async def send(client: Client, name: str, part: Json, task: str = "") -> Task:
    """Returns the task as it stands when the reply is over."""
    message = {"messageId": name, "contextId": "T1", "taskId": task, "role": "ROLE_USER", "parts": [part]}
    replies = [it async for it in client.send_message(ParseDict({"message": message}, SendMessageRequest()))]
    return await client.get_task(GetTaskRequest(id=replies[0].task.id))


@pytest.mark.parametrize("streaming", [True, False])
async def test_a_task_is_approved_with_a_data_part_and_then_listed(box: Sandbox, streaming: bool) -> None:
    with serving(box, WRITE, say("Written.")) as lev:
        async with connected(lev, streaming) as client:
            task = await send(client, "m1", {"text": "Write."})
            assert (task.status.state, lev.note()) == (TaskState.TASK_STATE_INPUT_REQUIRED, None)
            approval = MessageToDict(task.status.message)["parts"][-1]["data"]["approval"]
            decision = {"approval_id": approval["approval_id"], "decision": "approve"}
            task = await send(client, "m2", {"data": decision}, task.id)
            assert (task.status.state, lev.note()) == (TaskState.TASK_STATE_COMPLETED, "hello\n")
            assert [part.text for it in task.artifacts for part in it.parts] == ["Written."]
            listed = await client.list_tasks(ListTasksRequest(context_id="T1"))
            assert [it.id for it in listed.tasks] == [task.id]


async def test_a_task_that_asks_is_subscribed_to_and_cancelled(box: Sandbox) -> None:
    with serving(box, WRITE) as lev:
        async with connected(lev, streaming=True) as client:
            task = await send(client, "m1", {"text": "Write."})
            seen = [it async for it in client.subscribe(SubscribeToTaskRequest(id=task.id))]
            assert seen[0].task == task
            cancelled = await client.cancel_task(CancelTaskRequest(id=task.id))
            assert (cancelled.status.state, lev.note()) == (TaskState.TASK_STATE_CANCELED, None)
            with pytest.raises(TaskNotCancelableError):
                await client.cancel_task(CancelTaskRequest(id=task.id))
            with pytest.raises(TaskNotFoundError):
                await client.get_task(GetTaskRequest(id="T1:99"))
