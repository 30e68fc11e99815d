"""The daemon is killed at random while lev's own runs and the real Claude Code work.

Each command adds a line of its own to a file, so a repeat or a loss shows. LEV_KILLS is the number of kills, and
LEV_SEED chooses their moments. This is the long form:

    LEV_KILLS=500 interop/agents/run -s -k soak
"""

import itertools
import json
import os
import random
import re
import signal
import socket
import subprocess
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

import pytest
from hosting import Host, hosting
from model_server import REPLY, Model

from sandbox import TIMEOUT, Json, Sandbox, call, say, until

KILLS = int(os.environ.get("LEV_KILLS", "30"))
SEED = int(os.environ.get("LEV_SEED", "1"))
# Some daemons die while they start, and a few live long enough for a slow machine to make a worktree.
MEAN_SECONDS_BETWEEN_KILLS = 0.5
COMMANDS_PER_TURN = 3
# The test denies a command that has this in it.
UNWANTED = "unwanted"
COMMIT = "git add effects && git commit --quiet -m Effects"
PLACES: list[Json] = [{}, {"sandbox": True}, {"sandbox": True, "worktree": True}]


def effect(mark: str) -> str:
    """A command that leaves a detached process behind, and lasts long enough for kills to meet it."""
    return f"setsid sleep 600 > /dev/null 2>&1 & echo {mark} >> effects; sleep 0.2; echo did {mark}"


class SoakModel(Model):
    """Gives Claude Code the commands that its latest prompt lists, one by one."""

    def __init__(self) -> None:
        super().__init__()
        self.turns: dict[str, list[str]] = {}

    def next_command(self, request: Json) -> str | None:
        conversation = json.dumps(request["messages"])
        prompt = list(re.finditer(r"Do the turn (\S+) now", conversation))[-1]
        done = conversation[prompt.end() :].count('"type": "tool_use"')
        return next(iter(self.turns[prompt[1]][done:]), None)


@dataclass
class Finished:
    """A run, and the lines that it must have added."""

    run: str
    place: Json
    marks: list[str]


class Soak:
    def __init__(self, host: Host, model: SoakModel) -> None:
        self.host, self.model = host, model
        self.is_over = threading.Event()
        self.answered: set[str] = set()

    def try_request(self, op: str, **fields: object) -> Json | None:
        """The reply, if a daemon has lived to give it. `lev` itself would start a daemon of its own."""
        frames = [{"op": "hello", "protocol": 1}, {"op": op, **fields}]
        with suppress(ConnectionError, FileNotFoundError), socket.socket(socket.AF_UNIX) as control:
            control.settimeout(TIMEOUT)
            control.connect(os.path.realpath(self.host.box.home / ".lev/control.sock"))
            control.sendall("".join(json.dumps(frame) + "\n" for frame in frames).encode())
            with control.makefile("rb") as replies:
                _, line = replies.readline(), replies.readline()
            if line.endswith(b"\n"):
                reply: Json = json.loads(line)
                assert "ok" in reply, (op, fields, reply)
                return reply
        return None

    def request(self, op: str, **fields: object) -> Json:
        return dict(until(f"a reply to {op}", lambda: self.try_request(op, **fields))["ok"])

    def start_daemon(self) -> subprocess.Popen[bytes]:
        box = self.host.box
        with (box.home / "daemon.err").open("ab") as log:
            return subprocess.Popen([box.binary, "daemon"], env=box.env, cwd="/", stdout=log, stderr=log)

    def spawn(self, name: str, place: Json, **fields: object) -> str:
        box = self.host.box
        return str(
            self.request("spawn", key=name, workdir=str(box.project), env=box.env, **place, **fields)["run_ids"][0]
        )

    def see_turn_through(self, run: str) -> None:
        """Answers the run's requests until its turn has ended."""

        def has_ended() -> Json | None:
            for request in self.request("requests")["items"]:
                if request["run_id"] == run:
                    answer = {"type": "deny" if UNWANTED in request["preview"]["title"] else "approve"}
                    self.request("respond", key=request["id"], request=request["id"], answer=answer)
                    self.answered.add(request["id"])
            state = self.request("get", run=run)
            return None if state["status"] in ("starting", "running", "waiting_input") else state

        state = until(f"the end of {run}", has_ended, 3 * TIMEOUT)
        assert state["status"] == "complete", f"{run}: {state.get('error')}"

    def own_run(self, name: str, place: Json) -> Finished:
        marks = [f"{name}.{step}" for step in ("background", "first", "input", "last")]
        replies = [
            call("shell", command=f"{effect(marks[0])}; cat >> effects", background=True),
            call("shell", command="sleep 600", background=True),
            call("shell", command=effect(marks[1])),
            call("write_job", job=1, input=f"{marks[2]}\n", close=True, wait_secs=TIMEOUT),
            call("shell", command=effect(marks[3])),
            *(call("shell", command=command) for command in last_commands(place)),
            say(REPLY),
        ]
        recording = self.host.box.home / f"{name}.jsonl"
        recording.write_text("".join(json.dumps(reply) + "\n" for reply in replies))
        run = self.spawn(name, place, task="Work.", model=f"replay/{recording}")
        self.see_turn_through(run)
        return Finished(run, place, marks)

    def claude_run(self, name: str, place: Json) -> Finished:
        marks: list[str] = []

        def prompt(turn: str) -> str:
            own = [f"{turn}.{step}" for step in range(COMMANDS_PER_TURN)]
            marks.extend(own)
            self.model.turns[turn] = [*map(effect, own), *last_commands(place)]
            return f"Do the turn {turn} now."

        run = self.spawn(name, place, via="claude", task=prompt(f"{name}.a"))
        self.see_turn_through(run)
        if not self.is_over.is_set():
            self.request("message", key=name, run=run, text=prompt(f"{name}.b"), env=self.host.box.env)
            self.see_turn_through(run)
        return Finished(run, place, marks)

    def keep_working(self, worker: int, take_run: Callable[[str, Json], Finished]) -> list[Finished]:
        """One run after another, in each of the places by turns."""
        finished = []
        for number in itertools.count():
            finished.append(take_run(f"w{worker}-{number}", PLACES[(worker + number) % len(PLACES)]))
            if self.is_over.is_set():
                break
        return finished


def last_commands(place: Json) -> list[str]:
    """A run that asks is denied a command, and one in a worktree commits."""
    if not place:
        return [effect(UNWANTED)]
    return [COMMIT] if "worktree" in place else []


@pytest.fixture
def soak(box: Sandbox) -> Iterator[Soak]:
    model = SoakModel()
    with hosting(box, model) as host:
        host.make_repository()
        yield Soak(host, model)


def check_effects(host: Host, runs: list[Finished]) -> None:
    shared = (host.box.project / "effects").read_text().split()
    assert Counter(shared) == Counter(mark for it in runs if "worktree" not in it.place for mark in it.marks)
    for it in runs:
        if "worktree" in it.place:
            assert Counter(host.git("show", f"lev/{it.run}:effects").split()) == Counter(it.marks)


def check_calls(host: Host) -> int:
    """Each call has one result, which is its real one. Returns how many there are."""
    calls = {
        (it["run_id"], made["call"]): made for it in host.events("reply_completed") for made in it.get("calls", [])
    }
    results = host.events("tool_call_finished")
    assert Counter((it["run_id"], it["call"]) for it in results) == Counter(calls.keys())
    for result in results:
        arguments = json.dumps(calls[result["run_id"], result["call"]]["arguments"])
        assert result["status"] == ("denied" if UNWANTED in arguments else "completed"), (arguments, result)
        if (printed := re.search(r"did w[\w.-]+", arguments)) and "background" not in arguments:
            assert result["text"].count(printed[0]) == 1, result
    return len(results)


def test_soak(soak: Soak) -> None:
    host, dice, began = soak.host, random.Random(SEED), time.monotonic()
    daemon = soak.start_daemon()
    with ThreadPoolExecutor() as pool:
        kinds = [soak.own_run] * 3 + [soak.claude_run] * 2
        workers = [pool.submit(soak.keep_working, number, kind) for number, kind in enumerate(kinds)]
        try:
            for _ in range(KILLS):
                # This is when the fault strikes, not a wait for anything.
                time.sleep(dice.expovariate(1 / MEAN_SECONDS_BETWEEN_KILLS))
                daemon.kill()
                assert daemon.wait() == -signal.SIGKILL, (host.box.home / "daemon.err").read_text()[-2000:]
                daemon = soak.start_daemon()
                # Only a worker that has failed is done by now.
                if any(worker.done() for worker in workers):
                    break
        finally:
            soak.is_over.set()
        runs = [run for worker in workers for run in worker.result()]

    check_effects(host, runs)
    calls = check_calls(host)
    assert sorted(it["request"]["id"] for it in host.events("interaction_opened")) == sorted(soak.answered)
    # The last daemon still runs, so it is not its stop that ends them.
    until("every process to end", lambda: not host.processes())
    until("every job's folder to go", lambda: not any((host.box.home / ".lev/jobs").iterdir()))
    host.lev("daemon", "stop")
    daemon.wait(TIMEOUT)
    print(
        f"\nseed {SEED}: {KILLS} kills, {len(runs)} runs, {calls} calls, {len(soak.model.turns)} turns of Claude Code, "
        f"{len(soak.answered)} answers, {time.monotonic() - began:.0f} s"
    )
