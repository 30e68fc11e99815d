#!/usr/bin/env python3
"""Measures what lev itself costs, with the model scripted. docs/internals/performance.md has the cases."""

import argparse
import asyncio
import json
import os
import random
import selectors
import sqlite3
import statistics
import subprocess
import threading
import time
from collections.abc import AsyncIterator, Callable
from contextlib import closing
from functools import partial
from itertools import pairwise
from pathlib import Path

import machines
from host import DOCUMENT, Control, Editor, Host, allow_many_descriptors
from model import Json, Script, calls

Figures = dict[str, float]
READ = {"path": "document"}
WRITE = {"path": "result", "content": "x"}
DONE = {"content": "Done."}


async def at_once(_: int) -> AsyncIterator[Json]:
    yield DONE


def reading(steps: int, seconds: float) -> Script:
    async def script(step: int) -> AsyncIterator[Json]:
        await asyncio.sleep(seconds)
        yield calls(step, "read_file", READ) if step < steps - 1 else DONE

    return script


def seconds_of(work: Callable[[], object]) -> float:
    began = time.monotonic()
    work()
    return time.monotonic() - began


def cold(lev: Path) -> Figures:
    def once() -> float:
        with Host(lev, at_once) as host:
            began, editor = time.monotonic(), Editor(host)
            editor.prompt(editor.session())
            took = time.monotonic() - began
            editor.leave()
            return took

    return {"first answer, ms": statistics.median(once() for _ in range(15)) * 1000}


def turn(lev: Path) -> Figures:
    with Host(lev, at_once) as host:
        host.start()
        editor = Editor(host)
        took = statistics.median(seconds_of(partial(editor.prompt, editor.session())) for _ in range(50))
        editor.leave()
        return {"overhead, ms": took * 1000}


def token(lev: Path) -> Figures:
    async def stamps(_: int) -> AsyncIterator[Json]:
        for _ in range(500):
            yield {"content": f"{time.monotonic()} "}
            await asyncio.sleep(0.01)

    with Host(lev, stamps) as host:
        editor = Editor(host)
        editor.prompt(editor.session())
        editor.leave()
    cuts = statistics.quantiles((at - float(sent) for at, text in editor.heard for sent in text.split()), n=100)
    return {"delay p50, ms": cuts[49] * 1000, "delay p99, ms": cuts[98] * 1000}


def work_through(host: Host, runs: int) -> Figures:
    peak, is_over = 0.0, threading.Event()

    def gauge() -> None:
        nonlocal peak
        while not is_over.wait(0.2):
            peak = max(peak, host.memory_mb())

    threading.Thread(target=gauge, daemon=True).start()
    before = host.cpu_seconds()
    wall = seconds_of(lambda: host.await_status(host.spawn(runs, yolo=True), "complete"))
    is_over.set()
    if len(host.model.call_times) != runs * 10:
        raise SystemExit(f"{runs} runs made {len(host.model.call_times)} model calls")
    step_ms = (host.cpu_seconds() - before) * 1000 / (runs * 10)
    return {"wall, s": wall, "CPU a step, ms": step_ms, "peak memory, MB": peak, "disk, MB": host.disk_mb()}


def fleet(lev: Path, runs: int, descriptors: int | None = None) -> Figures:
    with Host(lev, reading(10, 0.1)) as host:
        host.start(descriptors)
        return work_through(host, runs)


def crowd(lev: Path, stuck: int, following: int) -> Figures:
    """All subscribe to every run. Those that follow read all that they are sent, and the stuck ones nothing."""
    with Host(lev, reading(10, 0.1)) as host, selectors.DefaultSelector() as readers:
        host.start()
        subscribers = [Control(host.home) for _ in range(following + stuck)]
        for subscriber in subscribers:
            subscriber.ask(op="subscribe")
        for subscriber in subscribers[:following]:
            readers.register(subscriber.socket, selectors.EVENT_READ, subscriber.socket)

        def read() -> None:
            while all(ready.data.recv(1 << 20) for ready, _ in readers.select()):
                time.sleep(0.005)

        reader = threading.Thread(target=read)
        reader.start()
        figures = work_through(host, 1000)
        host.kill()
        reader.join()
        return figures


def parked(lev: Path) -> Figures:
    async def script(step: int) -> AsyncIterator[Json]:
        yield calls(step, "write_file", WRITE) if step else calls(step, "read_file", *[READ] * 4)

    with Host(lev, script) as host:
        host.start()
        figures = {"empty daemon, MB": host.memory_mb()}
        figures["time to park, s"] = seconds_of(
            lambda: host.await_status(host.spawn(10_000, yolo=False), "waiting_input")
        )
        time.sleep(5)
        before = host.cpu_seconds()
        time.sleep(10)
        figures |= {"CPU in 10 idle seconds, ms": (host.cpu_seconds() - before) * 1000, "memory, MB": host.memory_mb()}
        host.kill()
        figures["restart, ms"] = host.start() * 1000
        figures["requests lost"] = 10_000 - (host.output("respond", "--json") or b"").count(b'"agent_id"')
        return figures


def long_run(lev: Path, *, asks: bool) -> Figures:
    """With `asks`, every step parks for an approval, so the run is loaded from the journal each time."""

    async def script(step: int) -> AsyncIterator[Json]:
        tool, arguments = ("write_file", {**WRITE, "content": f"{step:8}" * 100}) if asks else ("read_file", READ)
        yield calls(step, tool, arguments) if step <= 2100 else DONE

    with Host(lev, script, window_items=40) as host:
        host.start()
        bus, user = Control(host.home), Control(host.home)
        if asks:
            bus.ask(op="subscribe")
        runs = host.spawn(1, yolo=not asks)
        for _, opened in zip(range(2101 if asks else 0), bus.events("interaction_opened"), strict=False):
            user.ask(op="respond", request=opened["request"]["id"], answer={"type": "approve"})
        host.await_status(runs, "complete")
        times = host.model.call_times
        # The mean of the 200 steps around each.
        return {f"step {step}, ms": (times[step + 100] - times[step - 100]) * 5 for step in (200, 2000)}


def archive(lev: Path) -> Figures:
    def restart(host: Host) -> float:
        host.output("daemon", "stop")
        return host.start()

    def listing(host: Host) -> float:
        return seconds_of(lambda: host.output("ps"))

    with Host(lev, at_once) as empty, Host(lev, at_once) as full:
        empty.start()
        full.start()
        full.await_status(full.spawn(100_000, yolo=True), "complete")
        full.output("daemon", "stop")
        # As if an hour had passed, since `lev ps` lists the runs of the last five minutes.
        with closing(sqlite3.connect(full.home / "world.db")) as journal, journal:
            journal.execute("UPDATE runs SET active_until = active_until - 3600")
        figures: Figures = {}
        for label, measure in {"start-up": restart, "lev ps": listing}.items():
            # In turns, so that a slow spell of the machine falls on both homes.
            pairs = [(measure(empty), measure(full)) for _ in range(15)]
            figures[f"empty: {label}, ms"] = statistics.median(pair[0] for pair in pairs) * 1000
            figures[f"100,000 runs: {label}, ms"] = statistics.median(pair[1] for pair in pairs) * 1000
        figures["disk, MB"] = full.disk_mb()
        figures["lev prune of all, s"] = seconds_of(lambda: full.output("prune", "--older-than", "0s"))
        if left := len(list((full.home / "runs").iterdir())):
            raise SystemExit(f"lev prune left {left} runs")
        return figures | {"disk after it, MB": full.disk_mb()}


def restore(lev: Path) -> Figures:
    """A command changes 10 of 20,000 files. Its step takes two points, and its time without points is taken off."""
    steps = 16

    async def script(step: int) -> AsyncIterator[Json]:
        change = {"command": f"for n in 0 1 2 3 4 5 6 7 8 9; do echo {step} >> src/$n/{step}.rs; done"}
        yield calls(step, "shell", change) if step < steps else DONE

    def run_in_tree(host: Host) -> tuple[str, list[float]]:
        for number in range(20_000):
            file = host.work / "src" / str(number % 400) / f"{number // 400}.rs"
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(f"// {number}\n{DOCUMENT[: 300 + number % 7700]}")
        (host.work / ".gitignore").write_text("target/\n*.log\n")
        # Newer files are read again by each point.
        time.sleep(2)
        host.start()
        runs = host.spawn(1, yolo=True)
        host.await_status(runs, "complete")
        return runs[0], [later - earlier for earlier, later in pairwise(host.model.call_times)]

    with Host(lev, script) as host:
        with (host.home / "config.toml").open("a") as config:
            config.write("limits.restore_store_mb = 0\n")
        plain = statistics.median(run_in_tree(host)[1])
    with Host(lev, script) as host:
        run, took = run_in_tree(host)
        return {
            "first copy, s": took[0],
            "a step with no points, ms": plain * 1000,
            "a point, ms": (statistics.median(took[1:]) - plain) * 1000 / 2,
            "store, MB": (host.home / "restore.db").stat().st_size / 1e6,
            "lev diff, ms": seconds_of(lambda: host.output("diff", run)) * 1000,
            "lev undo, ms": seconds_of(lambda: host.output("undo", run, "--yes")) * 1000,
            "lev rm, ms": seconds_of(lambda: host.output("rm", run)) * 1000,
        }


def search(lev: Path, runs: int) -> Figures:
    """Each reply has 60 words, of which some are common and most are rare, as in real text."""
    chance = random.Random(1)

    async def script(_: int) -> AsyncIterator[Json]:
        words = (f"w{int(50_000 ** chance.random())}" for _ in range(59))
        yield {"content": f"{chance.choice(['heads', 'tails'])} {' '.join(words)}"}

    def timed(host: Host, text: str, *, finds: bool) -> float:
        began = time.monotonic()
        printed = host.output("search", text, "--json")
        took = time.monotonic() - began
        if printed is None or (b"run_id" in printed) != finds:
            raise SystemExit(f"lev search {text} printed {printed!r}")
        return took * 1000

    with Host(lev, script) as host:
        host.start()
        started = host.spawn(runs, yolo=True)
        host.await_status(started, "complete")
        figures = {"first search, ms": timed(host, "work", finds=True)}
        for label, text, finds in [
            ("a word of every run", "work", True),
            ("a rarer word", "w100", True),
            ("two that no run shares", "heads tails", False),
        ]:
            figures[f"{label}, ms"] = statistics.median(timed(host, text, finds=finds) for _ in range(15))
        with closing(sqlite3.connect(host.home / "world.db")) as journal:
            (index_bytes,) = journal.execute("SELECT sum(length(block)) FROM search_index_data").fetchone()
        figures["index, MB"] = index_bytes / 1e6
        figures["lev rm of one, ms"] = seconds_of(lambda: host.output("rm", started[0])) * 1000
        return figures


FAN_OUT = """
agent = { name = "bench", nudge = { enabled = false } }
stages.split = { mode = "fan_out", worker_stage = "one", transitions = {} }
stages.one = { allow_as_worker = true }
"""


def attach(lev: Path) -> Figures:
    def measure(children: int) -> Figures:
        async def script(_: int) -> AsyncIterator[Json]:
            items = [{"id": f"item-{number}", "context": {}} for number in range(children)]
            yield calls(0, "fan_out", {"items": items}) if len(host.model.call_times) == 1 else DONE

        with Host(lev, script) as host:
            (host.work / "agent.leviath").write_text(FAN_OUT)
            host.start()
            [run] = host.spawn(1, yolo=True)
            # It follows the run to its end.
            host.output("attach", run)
            if len(host.model.call_times) <= children:
                raise SystemExit(f"{children} children made {len(host.model.call_times)} model calls")
            before = host.cpu_seconds()
            wall = statistics.median(seconds_of(lambda: host.output("attach", run)) for _ in range(5))
            cpu = (host.cpu_seconds() - before) / 5
            return {f"{children} children: wall, ms": wall * 1000, f"{children} children: CPU, ms": cpu * 1000}

    return measure(1000) | measure(5000)


def land(lev: Path) -> Figures:
    """A run changes 10 of 20,000 files, and the branch has moved meanwhile."""

    async def script(step: int) -> AsyncIterator[Json]:
        change = {"command": "for n in 0 1 2 3 4 5 6 7 8 9; do echo more >> d$n/f0; done"}
        yield DONE if step else calls(step, "shell", change)

    with Host(lev, script) as host:

        def git(*arguments: str) -> None:
            identity = ["-c", "user.name=bench", "-c", "user.email=bench@localhost", "-c", "gc.auto=0"]
            subprocess.run(["git", *identity, *arguments], cwd=host.work, check=True, stdout=subprocess.DEVNULL)

        def once(number: int) -> float:
            spawned = host.output("run", "-t", "Work.", "--yolo", "--worktree", "--detach") or b""
            run = spawned.split()[1].decode()
            host.await_status([run], "complete")
            (host.work / "document").write_text(str(number))
            git("commit", "-am", "Move on")
            began = time.monotonic()
            if b"10 files" not in (host.output("land", run) or b""):
                raise SystemExit(f"run {run} did not land")
            return time.monotonic() - began

        for number in range(20_000):
            file = host.work / f"d{number // 100}" / f"f{number % 100}"
            file.parent.mkdir(exist_ok=True)
            file.write_text(f"{number}\n" * 100)
        git("init", "--quiet")
        git("add", ".")
        git("commit", "-m", "Start")
        host.start()
        return {"lev land, ms": statistics.median(once(number) for number in range(3)) * 1000}


def web(lev: Path) -> Figures:
    """It needs a browser, so it has a program of its own."""
    printed = subprocess.check_output([Path(__file__).parent / "web/run"], env=os.environ | {"LEV_BIN": str(lev)})
    return dict(json.loads(printed))


CASES: dict[str, Callable[[Path], Figures]] = {
    "cold": cold,
    "turn": turn,
    "token": token,
    "fleet": partial(fleet, runs=1000),
    "fleet-10k": partial(fleet, runs=10_000),
    "few-descriptors": partial(fleet, runs=1000, descriptors=1024),
    "followed": partial(crowd, stuck=0, following=10),
    "crowd": partial(crowd, stuck=990, following=10),
    "parked": parked,
    "long": partial(long_run, asks=False),
    "long-asking": partial(long_run, asks=True),
    "archive": archive,
    "attach": attach,
    "land": land,
    "search": partial(search, runs=100_000),
    "restore": restore,
    "web": web,
    "remote-answer": machines.answer,
    "remote-claims": partial(machines.claims, runs=4000, with_repo=False),
    "remote-worktrees": partial(machines.claims, runs=200, with_repo=True),
    "remote-relay": machines.relay,
    "remote-idle": machines.idle,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lev", type=Path, help="a build with the `dist` profile")
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"{', '.join(CASES)}; by default all")
    arguments = parser.parse_args()
    for unknown in set(arguments.cases) - set(CASES):
        parser.error(f"there is no case {unknown}; choose from {', '.join(CASES)}")
    allow_many_descriptors()
    for name in arguments.cases or CASES:
        for label, value in CASES[name](arguments.lev.resolve()).items():
            print(f"{name:16} {label:36} {value:9.2f}", flush=True)


if __name__ == "__main__":
    main()
