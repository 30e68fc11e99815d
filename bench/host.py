"""A throwaway home with a daemon, and the gauges that are read from outside it."""

import json
import os
import resource
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from model import Json, Model, Script

AGENT = """
agent = {{ name = "bench", nudge = {{ enabled = false }} }}
repetition_detection.enabled = false
context.regions.conversation = {{ kind = "sliding_window", max_tokens = 150000, max_items = {window_items} }}
stages.work = {{ available_tools = ["read_file", "write_file", "shell"], max_iterations = 100000 }}
"""
SETTINGS = """
model_providers.local = {{ base_url = "http://127.0.0.1:{port}/v1", models = ["m"] }}
model_capabilities.m.max_context_tokens = 200000
limits.max_concurrent_inferences = 256
"""
# 8 kB.
DOCUMENT = "".join(f'{line:4}: let answer = lookup("key", {line}) + 1; // a line\n' for line in range(150))


class Control:
    """A client of the control socket."""

    def __init__(self, home: Path) -> None:
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.connect(str(home / "control.sock"))
        self.lines = self.socket.makefile("rb")
        self.ask(op="hello", protocol=1)

    def ask(self, **request: object) -> Any:
        self.socket.sendall(json.dumps(request).encode() + b"\n")
        return json.loads(self.lines.readline())["ok"]

    def events(self, kind: str) -> Iterator[Json]:
        mark = f'"type":"{kind}"'.encode()
        return (json.loads(line)["event"] for line in self.lines if mark in line)


class Host:
    def __init__(self, lev: Path, script: Script, window_items: int = 200) -> None:
        self.lev, self.model = lev, Model(script)
        self.root = Path(tempfile.mkdtemp(prefix="lev-bench-"))
        self.home, self.work = self.root / ".lev", self.root / "work"
        self.home.mkdir()
        self.work.mkdir()
        (self.home / "config.toml").write_text(SETTINGS.format(port=self.model.port))
        (self.work / "agent.leviath").write_text(AGENT.format(window_items=window_items))
        (self.work / "document").write_text(DOCUMENT)
        self.daemon: subprocess.Popen[bytes]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.output("daemon", "stop")
        shutil.rmtree(self.root)

    def launch(self, *arguments: str, descriptors: int | None = None) -> subprocess.Popen[bytes]:
        limit = ["prlimit", f"--nofile={descriptors}"] if descriptors else []
        return subprocess.Popen(
            [*limit, self.lev, *arguments],
            cwd=self.work,
            env={"HOME": str(self.root), "PATH": os.defpath},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )

    def output(self, *arguments: str) -> bytes | None:
        """None if the command fails."""
        command = self.launch(*arguments)
        printed, _ = command.communicate()
        return printed if command.returncode == 0 else None

    def start(self, descriptors: int | None = None) -> float:
        """Starts the daemon, and returns the seconds until `lev ps` has listed its runs."""
        began = time.monotonic()
        self.daemon = self.launch("daemon", descriptors=descriptors)
        while self.output("ps", "--json") is None:
            if self.daemon.poll() is not None:
                raise SystemExit("the daemon did not start")
        return time.monotonic() - began

    def kill(self) -> None:
        self.daemon.kill()
        self.daemon.wait()

    def spawn(self, count: int, *, yolo: bool) -> list[str]:
        spawned = Control(self.home).ask(op="spawn", task="Work.", workdir=str(self.work), count=count, yolo=yolo)
        return list(spawned["run_ids"])

    def await_status(self, runs: list[str], wanted: str) -> None:
        """It reads the runs' files, so that the daemon has no subscriber to serve."""
        for run in runs:
            meta = self.home / "runs" / run / "meta.json"
            while (status := json.loads(meta.read_bytes())["status"]) == "running":
                time.sleep(0.05)
            if status != wanted:
                raise SystemExit(f"run {run} is {status}, not {wanted}")

    def cpu_seconds(self) -> float:
        """The daemon's, with that of threads that have ended. No case starts another process under it."""
        clock = (~self.daemon.pid << 3) | 2  # What clock_getcpuclockid gives on Linux.
        return time.clock_gettime(clock)

    def memory_mb(self) -> float:
        """The daemon's proportional set size."""
        rollup = Path(f"/proc/{self.daemon.pid}/smaps_rollup").read_text()
        return int(rollup.partition("Pss:")[2].split()[0]) / 1024

    def disk_mb(self) -> float:
        return sum(path.lstat().st_blocks for path in self.home.rglob("*")) / 2048


class Editor:
    """A client of `lev agent-client`."""

    def __init__(self, host: Host) -> None:
        self.bridge, self.work = host.launch("agent-client"), str(host.work)
        # Each piece of text, with the time at which it was read.
        self.heard: list[tuple[float, str]] = []
        self.ask("initialize", protocolVersion=1)

    def ask(self, method: str, **params: object) -> Any:
        assert self.bridge.stdin
        assert self.bridge.stdout
        self.bridge.stdin.write(json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode())
        self.bridge.stdin.write(b"\n")
        self.bridge.stdin.flush()
        while "id" not in (message := json.loads(self.bridge.stdout.readline())):
            update = message["params"]["update"]
            if update["sessionUpdate"] == "agent_message_chunk":
                self.heard.append((time.monotonic(), update["content"]["text"]))
        return message["result"]

    def session(self) -> str:
        return str(self.ask("session/new", cwd=self.work, mcpServers=[])["sessionId"])

    def prompt(self, session: str) -> None:
        self.ask("session/prompt", sessionId=session, prompt=[{"type": "text", "text": "Work."}])

    def leave(self) -> None:
        self.bridge.communicate()


def allow_many_descriptors() -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 16384), most))
