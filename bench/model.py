"""A Chat Completions server on loopback whose replies follow from the task and the step."""

import asyncio
import json
import threading
import time
from collections.abc import AsyncIterator, Callable
from typing import Any

Json = dict[str, Any]
# From the number of the step, counted from 0, to the deltas of its reply.
Script = Callable[[int], AsyncIterator[Json]]


def calls(step: int, tool: str, *arguments: Json) -> Json:
    """The step is in each call's id, so that it is known even when old messages have left the prompt."""
    return {
        "tool_calls": [
            {"index": n, "id": f"step-{step}-{n}", "function": {"name": tool, "arguments": json.dumps(given)}}
            for n, given in enumerate(arguments)
        ]
    }


def step_of(body: bytes) -> int:
    """It parses no JSON, to leave the cores to the daemon."""
    _, found, rest = body.rpartition(b'"step-')
    return int(rest.partition(b"-")[0]) + 1 if found else 0


def frame(data: str) -> bytes:
    event = f"data: {data}\n\n".encode()
    return b"%x\r\n%b\r\n" % (len(event), event)


class Model:
    def __init__(self, script: Script) -> None:
        self.script = script
        self.call_times: list[float] = []
        self.loop = asyncio.new_event_loop()
        listening = asyncio.start_server(self.converse, "127.0.0.1", 0, backlog=2048)
        self.server = self.loop.run_until_complete(listening)
        self.port: int = self.server.sockets[0].getsockname()[1]
        threading.Thread(target=self.loop.run_forever, daemon=True).start()

    async def converse(self, source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
        try:
            while True:
                head = (await source.readuntil(b"\r\n\r\n")).lower()
                if not head.startswith(b"post"):
                    sink.write(b"HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n")
                    continue
                length = int(head.partition(b"content-length:")[2].split()[0])
                await self.answer(await source.readexactly(length), sink)
        except (asyncio.IncompleteReadError, ConnectionError):
            sink.close()

    async def answer(self, body: bytes, sink: asyncio.StreamWriter) -> None:
        self.call_times.append(time.monotonic())
        sink.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n")
        async for delta in self.script(step_of(body)):
            sink.write(frame(json.dumps({"choices": [{"delta": delta}]})))
        usage = {"prompt_tokens": len(body) // 4, "completion_tokens": 10}
        end = json.dumps({"choices": [{"delta": {}, "finish_reason": "stop"}], "usage": usage})
        sink.write(frame(end) + frame("[DONE]") + b"0\r\n\r\n")
