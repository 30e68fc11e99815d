"""The cases for a fleet: a real PostgreSQL on loopback, a laptop, and machines with their own homes."""

import asyncio
import os
import shutil
import socket
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from host import Control, Host
from model import Json, Script, calls

Figures = dict[str, float]
DONE = {"content": "Done."}
# PostgreSQL refuses to run as root.
SERVER_USER = "nobody" if os.geteuid() == 0 else None


def wait_until(is_done: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + 300
    while not is_done():
        if time.monotonic() > deadline:
            raise SystemExit(f"waited in vain for {what}")
        time.sleep(0.05)


class Postgres:
    def __init__(self, folder: Path) -> None:
        script = Path(__file__).parent.parent / "scripts/postgres"
        self.programs = Path(subprocess.check_output([script], text=True).strip())
        self.folder = folder
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port: int = free.getsockname()[1]

    def run(self, program: str, *arguments: str) -> str:
        env = {"PGHOST": "127.0.0.1", "PGPORT": str(self.port), "PGUSER": "postgres", "PGDATA": "data"}
        command = [str(self.programs / program), *arguments]
        return subprocess.check_output(command, cwd=self.folder, env=env, user=SERVER_USER, text=True)

    def sql(self, statement: str) -> str:
        return self.run("psql", "-XAtq", "-d", "team", "-c", statement).strip()


@contextmanager
def postgres() -> Iterator[Postgres]:
    """It has the settings that initdb gives it, so every commit is synced."""
    with tempfile.TemporaryDirectory(prefix="lev-bench-") as folder:
        if SERVER_USER:
            shutil.chown(folder, SERVER_USER)
        server = Postgres(Path(folder))
        server.run("initdb", "--username=postgres", "--auth=trust")
        server.run("pg_ctl", "start", "--log=log", f"--options=-k {folder}")
        try:
            server.run("createdb", "team")
            yield server
        finally:
            server.run("pg_ctl", "stop", "--mode=immediate")


class Team:
    def __init__(self, lev: Path, script: Script, cleanup: ExitStack) -> None:
        self.lev, self.script, self.cleanup = lev, script, cleanup
        self.database = cleanup.enter_context(postgres())
        self.laptop = cleanup.enter_context(Host(lev, script))
        self.laptop.output("fleet", "init", f"postgres://postgres@127.0.0.1:{self.database.port}/team")
        self.laptop.output("--fleet", "team", "daemon", "start")
        cleanup.callback(self.laptop.output, "--fleet", "team", "daemon", "stop")
        self.machines = 0

    def hub(self) -> Control:
        return Control(self.laptop.home / "fleets/team")

    def invite(self, profile: str) -> Host:
        machine = self.cleanup.enter_context(Host(self.lev, self.script))
        self.machines += 1
        invitation = self.laptop.output("fleet", "invite", f"box{self.machines}")
        (machine.root / "invitation").write_bytes(invitation or b"")
        shutil.copytree(machine.work, machine.home / "agents/bench")
        (machine.home / "fleets/team").mkdir(parents=True)
        (machine.home / "fleets/team/join.toml").write_text(f"capacity = 10000\n[profiles.default]\n{profile}")
        return machine

    def join(self, machine: Host) -> subprocess.Popen[bytes]:
        process = machine.launch("join", "../invitation")
        self.cleanup.callback(process.wait)
        self.cleanup.callback(process.kill)
        assert process.stdout
        if not process.stdout.readline().startswith(b"joined"):
            raise SystemExit("a machine could not join")
        return process

    def push_project(self) -> str:
        """Makes the laptop's folder a checkout, and returns the URL of its remote."""
        remote = str(self.laptop.root / "app.git")
        lines = f"""git init -q --bare {remote} && git init -q && git remote add origin {remote} && git add . &&
                    git -c user.name=A -c user.email=a@example.com commit -qm Start && git push -q origin HEAD"""
        subprocess.run(
            lines, shell=True, cwd=self.laptop.work, env={"PATH": os.defpath}, check=True, capture_output=True
        )
        return remote

    def spawn(self, count: int, **fields: object) -> list[str]:
        usual = {"task": "Work.", "agent": "bench", "workdir": str(self.laptop.work), "env": {"PATH": os.defpath}}
        return list(self.hub().ask(op="spawn", count=count, **usual, **fields)["run_ids"])

    def count(self, condition: str) -> int:
        return int(self.database.sql(f"SELECT count(*) FROM lev.submissions WHERE {condition}"))


def answer(lev: Path) -> Figures:
    answers = 500

    async def stamping(step: int) -> AsyncIterator[Json]:
        yield calls(step, "shell", {"command": f"date +%s.%N; touch {step}"}) if step <= answers else DONE

    with ExitStack() as cleanup:
        team = Team(lev, stamping, cleanup)
        team.join(team.invite(f"repositories = ['{team.push_project()}']"))
        events, orders = team.hub(), team.hub()
        events.ask(op="subscribe", run=team.spawn(1)[0], since="0")
        delays = []
        for _ in range(answers + 1):
            request = next(events.events("interaction_opened"))["request"]["id"]
            sent_at = time.time()
            orders.ask(op="respond", request=request, answer={"type": "approve"})
            delays.append(float(next(events.events("tool_call_finished"))["text"].split()[-1]) - sent_at)
    # The first command also makes the sandbox and the first restore point.
    cuts = statistics.quantiles(delays[1:], n=100)
    return {"first, ms": delays[0] * 1000, "p50, ms": cuts[49] * 1000, "p99, ms": cuts[98] * 1000}


def claims(lev: Path, runs: int, *, with_repo: bool) -> Figures:
    async def never(_: int) -> AsyncIterator[Json]:
        await asyncio.sleep(3600)
        yield DONE

    with ExitStack() as cleanup:
        team = Team(lev, never, cleanup)
        profile = f"sandbox = false\nrepositories = ['{team.push_project()}']"
        for _ in range(4):
            team.join(team.invite(profile))
        began = time.monotonic()
        team.spawn(runs, no_repo=not with_repo)
        wait_until(lambda: team.count("is_spawned") == runs, "the runs to start")
        return {"runs started a second": runs / (time.monotonic() - began)}


def relay(lev: Path) -> Figures:
    runs, steps = 100, 100
    may_work = threading.Event()

    async def reading(step: int) -> AsyncIterator[Json]:
        while not may_work.is_set():
            await asyncio.sleep(0.1)
        yield calls(step, "read_file", {"path": "none"}) | {"content": "word " * 400} if step < steps else DONE

    with ExitStack() as cleanup:
        team = Team(lev, reading, cleanup)
        machine = team.invite("sandbox = false")
        join = team.join(machine)
        started = team.spawn(runs, no_repo=True)
        wait_until(lambda: team.count("is_spawned") == runs, "the runs to start")
        join.kill()
        may_work.set()
        machine.await_status(started, "complete")

        subscriber = team.hub()
        first = int(subscriber.ask(op="subscribe")["cursor"].partition(":")[2])
        began = time.monotonic()
        team.join(machine)
        ends = subscriber.events("completed")
        events = [next(ends) for _ in range(runs)][-1]["seq"] - first
        took = time.monotonic() - began
        mean_bytes = float(team.database.sql("SELECT avg(length(body)) FROM lev.events"))
        return {"events": events, "bytes in each": mean_bytes, "events a second": events / took}


def idle(lev: Path) -> Figures:
    async def at_once(_: int) -> AsyncIterator[Json]:
        yield DONE

    seconds = 60
    with ExitStack() as cleanup:
        team = Team(lev, at_once, cleanup)
        team.join(team.invite(""))
        team.spawn(1, no_repo=True)
        wait_until(lambda: team.count("state = 'ended'"), "a run to end")
        team.database.sql("ALTER SYSTEM SET log_statement = 'all'")
        team.database.run("pg_ctl", "reload")
        time.sleep(seconds)
        log = (team.database.folder / "log").read_text()
        return {"queries a second": (log.count("LOG:  execute") + log.count("LOG:  statement")) / seconds}
