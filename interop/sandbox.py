"""A lev of a test's own, and a record of what it said to a client."""

import json
import os
import shutil
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

Json = dict[str, Any]
T = TypeVar("T")

HERE = Path(__file__).resolve().parent
NODE_BIN = HERE.parent / "target/interop/npm/node_modules/.bin"
EVERYTHING = str(NODE_BIN / "mcp-server-everything")
TIMEOUT = 60


def node() -> str:
    """Node itself: a version manager's shim would not work in an empty home."""
    found = shutil.which("node")
    assert found, "node is not on PATH"
    return subprocess.check_output([found, "-p", "process.execPath"], text=True).strip()


NODE = node()


def until(what: str, find: Callable[[], T | None], seconds: float = TIMEOUT) -> T:
    """Waits until `find` gives something that is true."""
    deadline = time.monotonic() + seconds
    while not (found := find()):
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(0.05)
    return found


def say(text: str) -> Json:
    """A model's reply that ends its turn."""
    return {"text": text}


def call(tool: str, /, **arguments: object) -> Json:
    """A model's reply that calls one tool."""
    return {"calls": [{"tool": tool, "arguments": arguments}]}


class Sandbox:
    """An empty home, a project folder and an environment that inherits nothing."""

    def __init__(self, root: Path) -> None:
        self.binary = os.environ["LEV_BIN"]
        self.home = root / "home"
        self.project = root / "project"
        self.recording = root / "replies.jsonl"
        self.home.mkdir()
        self.project.mkdir()
        self.env = {"HOME": str(self.home), "PATH": f"{Path(NODE).parent}:/usr/bin:/bin"}

    def script(self, *replies: Json) -> None:
        self.recording.write_text("".join(json.dumps(reply) + "\n" for reply in replies))

    @property
    def bridge(self) -> list[str]:
        return [self.binary, "agent-client", "-m", f"replay/{self.recording}"]

    def run(self, *command: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            command,
            env=self.env,
            cwd=self.project,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=TIMEOUT,
        )

    def lev(self, *arguments: str) -> str:
        done = self.run(self.binary, *arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def results(self) -> list[Json]:
        """The tool results in the daemon's journal, which are what the model was given."""
        events = map(json.loads, self.lev("events", "--no-follow").splitlines())
        return [event for event in events if event["type"] == "tool_call_finished"]


class Wire(list[Json]):
    """JSON-RPC messages, in order."""

    def params(self, method: str) -> list[Json]:
        return [frame["params"] for frame in self if frame.get("method") == method]

    def updates(self, *kinds: str) -> list[Json]:
        updates = (params["update"] for params in self.params("session/update"))
        return [update for update in updates if update["sessionUpdate"] in kinds]

    def text(self, kind: str = "agent_message_chunk") -> str:
        return "".join(update["content"]["text"] for update in self.updates(kind))

    def calls(self) -> list[Json]:
        """Each tool call as an editor shows it, with its updates applied."""
        calls: dict[str, Json] = {}
        for update in self.updates("tool_call", "tool_call_update"):
            if update["sessionUpdate"] == "tool_call":
                calls[update["toolCallId"]] = {}
            calls[update["toolCallId"]].update(update)
        return list(calls.values())

    def stop_reasons(self) -> list[str]:
        results = (frame.get("result") or {} for frame in self)
        return [result["stopReason"] for result in results if "stopReason" in result]
