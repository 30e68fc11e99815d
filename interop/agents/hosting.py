"""A lev that hosts the real agents, each with an empty home, a made-up key and a model on loopback."""

import json
import os
import select
import shutil
import signal
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest
from model_server import Model

from sandbox import HERE, TIMEOUT, Json, Sandbox

AGENT_BIN = HERE.parent / "target/interop/agents/npm/node_modules/.bin"
MODELS = {"codex": "mock-model", "gemini": "gemini-2.5-pro", "gemini-acp": "gemini-2.5-pro", "pi": "mock/m"}
NOBODY = 65534


class Host:
    """A lev whose agents all call `model`."""

    def __init__(self, box: Sandbox, model: Model) -> None:
        self.box, self.model, self.user = box, model, os.geteuid()
        box.env |= {
            "PATH": f"{AGENT_BIN}:{box.env['PATH']}",
            "ANTHROPIC_BASE_URL": model.url,
            "GOOGLE_GEMINI_BASE_URL": model.url,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "DISABLE_AUTOUPDATER": "1",
            "PI_OFFLINE": "1",
        } | dict.fromkeys(["ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY"], "made-up")
        codex = f"""
            model = "mock-model"
            model_provider = "mock"
            check_for_update_on_startup = false
            analytics.enabled = false
            features.plugins = false
            [model_providers.mock]
            name = "mock"
            base_url = "{model.url}/v1"
            env_key = "OPENAI_API_KEY"
            wire_api = "responses"
        """
        gemini = {
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "privacy": {"usageStatisticsEnabled": False},
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        }
        pi = {"baseUrl": f"{model.url}/v1", "api": "openai-completions", "apiKey": "made-up", "models": [{"id": "m"}]}
        write(box.home / ".codex/config.toml", codex)
        write(box.home / ".gemini/settings.json", json.dumps(gemini))
        write(box.home / ".pi/agent/models.json", json.dumps({"providers": {"mock": pi}}))

    def trust_project(self) -> None:
        """As a user does who has once opened it in Codex and Gemini CLI."""
        project, codex = self.box.project, self.box.home / ".codex/config.toml"
        write(codex, f'{codex.read_text()}\n[projects."{project}"]\ntrust_level = "trusted"')
        write(self.box.home / ".gemini/trustedFolders.json", json.dumps({str(project): "TRUST_FOLDER"}))

    def leave_root(self) -> None:
        """Goes on as an ordinary user, with copies of the two programs, which that user may be unable to reach."""
        root = self.box.home.parent
        self.box.binary = str(shutil.copy(self.box.binary, root))
        shutil.copy(AGENT_BIN / "claude", root)
        self.box.env["PATH"], self.user = f"{root}:/usr/bin:/bin", NOBODY
        self.box.env["TMPDIR"] = self.box.env["CLAUDE_CODE_TMPDIR"] = str(root)
        for path in [root, *root.rglob("*")]:
            os.chown(path, NOBODY, NOBODY)

    def spawn(self, *arguments: str) -> subprocess.Popen[str]:
        return subprocess.Popen(
            [self.box.binary, *arguments],
            env=self.box.env,
            cwd=self.box.project,
            user=self.user,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def lev(self, *arguments: str) -> str:
        process = self.spawn(*arguments)
        out, err = process.communicate(timeout=TIMEOUT)
        assert process.returncode == 0, err
        return out

    def start(self, agent: str, *flags: str, command: str | None = None) -> str:
        if agent == "claude" and "--yolo" in flags and self.user == 0:
            self.leave_root()
        self.model.command = command
        model = ["-m", MODELS[agent]] if agent in MODELS else []
        return str(
            json.loads(self.lev("run", "--via", agent, "-t", "--first words", "--json", *model, *flags))["run_id"]
        )

    def event(self, kind: str, nth: int = 0, **fields: str) -> Json:
        """The daemon's `nth` event of this kind that has these fields. It fails if the `nth` turn ends without it."""
        seen: list[Json] = []
        with self.spawn("events", "--since", "0") as process:
            deadline = threading.Timer(3 * TIMEOUT, process.kill)
            deadline.start()
            try:
                for line in process.stdout or []:
                    seen.append(json.loads(line))
                    found = [event for event in seen if event["type"] == kind and fields.items() <= event.items()]
                    if len(found) > nth:
                        return found[nth]
                    if sum(event["type"] == "completed" for event in seen) > nth:
                        break
            finally:
                deadline.cancel()
                process.kill()
        pytest.fail(f"no {kind} in:\n" + "\n".join(map(json.dumps, seen)))

    def completes(self, nth: int = 0) -> None:
        end = self.event("completed", nth)
        assert end["status"] == "complete", end.get("error")

    def hang(self, agent: str) -> str:
        """A run whose agent is in a command that never ends and that has a detached process."""
        os.mkfifo(started := self.box.project / "started")
        run = self.start(agent, "--yolo", command="setsid tail -f /dev/null & echo > started; tail -f /dev/null")
        subprocess.run(["cat", started], timeout=3 * TIMEOUT, check=True, capture_output=True)
        assert self.processes()
        return run

    def events(self, kind: str) -> list[Json]:
        """Those that are stored by now."""
        stored = map(json.loads, self.lev("events", "--no-follow").splitlines())
        return [event for event in stored if event["type"] == kind]

    def daemon_pid(self) -> int:
        return int(json.loads(self.lev("daemon", "status", "--json"))["health"]["pid"])

    def kill_daemon(self) -> None:
        daemon = os.pidfd_open(self.daemon_pid())
        signal.pidfd_send_signal(daemon, signal.SIGKILL)
        assert select.select([daemon], [], [], TIMEOUT)[0]
        os.close(daemon)

    def git(self, *arguments: str) -> str:
        done = self.box.run("git", *arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def make_repository(self) -> None:
        write(self.box.home / ".gitconfig", "[user]\nname = Test\nemail = test@example.com\n")
        self.git("init", "--initial-branch=main")
        self.git("commit", "--allow-empty", "--message=Start")

    def processes(self) -> list[str]:
        """The names of those that have this home, less the daemon. Supervisors and the keepers of cells have it too."""
        names = []
        for process in Path("/proc").glob("[0-9]*"):
            try:
                has_home = f"HOME={self.box.home}".encode() in (process / "environ").read_bytes().split(b"\0")
                is_daemon = (process / "cmdline").read_bytes().split(b"\0")[1:2] == [b"daemon"]
                if (has_home or (process / "cwd").readlink() == self.box.project) and not is_daemon:
                    names.append((process / "comm").read_text().strip())
            except OSError:
                continue
        return names


def write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@contextmanager
def hosting(box: Sandbox, model: Model) -> Iterator[Host]:
    with model:
        host = Host(box, model)
        yield host
        host.lev("daemon", "stop")
        # The sandbox stops its daemon once more, as the user that runs the tests.
        box.binary, box.env["LEV_HOME"] = os.environ["LEV_BIN"], str(box.home / "unused")
        model.shutdown()
