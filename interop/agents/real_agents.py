"""The real agents as lev runs, each with an empty home, a made-up key and a model on loopback."""

import json
import os
import pty
import select
import shutil
import signal
import subprocess
import termios
import threading
from collections.abc import Iterator
from pathlib import Path

import pytest
from model_server import ESCALATE, REPLY, SIDE_TASK, Model

from sandbox import HERE, TIMEOUT, Json, Sandbox, call, say

AGENT_BIN = HERE.parent / "target/interop/agents/npm/node_modules/.bin"
NATIVE = ["claude", "codex", "gemini", "pi"]
ACP = ["claude-acp", "codex-acp", "gemini-acp"]
MODELS = {"codex": "mock-model", "gemini": "gemini-2.5-pro", "gemini-acp": "gemini-2.5-pro", "pi": "mock/m"}
NOBODY = 65534
WRITE = "echo hi > out.txt && cat out.txt"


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

    def processes(self) -> list[str]:
        """The names of those that work in the project."""
        names = []
        for process in Path("/proc").glob("[0-9]*"):
            try:
                if (process / "cwd").readlink() == self.box.project:
                    names.append((process / "comm").read_text().strip())
            except OSError:
                continue
        return names


def write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@pytest.fixture
def host(box: Sandbox) -> Iterator[Host]:
    with Model() as model:
        host = Host(box, model)
        yield host
        host.lev("daemon", "stop")
        # The sandbox stops its daemon once more, as the user that runs the tests.
        box.binary, box.env["LEV_HOME"] = os.environ["LEV_BIN"], str(box.home / "unused")
        model.shutdown()


def unasked(agent: str) -> list[str]:
    return ["--yolo"] if agent == "pi" else []


@pytest.mark.parametrize("agent", NATIVE + ACP)
def test_a_reply_and_a_resumed_turn(host: Host, agent: str) -> None:
    effort = ["--effort", "high"] if agent in ("claude", "codex", "pi", "claude-acp") else []
    run = host.start(agent, *unasked(agent), *effort)
    host.completes()
    assert host.lev("result", run).strip().endswith(REPLY)
    host.lev("daemon", "restart")
    host.lev("msg", run, "second words")
    host.completes(1)
    assert "--first words" in host.model.bodies[-1]
    assert "second words" in host.model.bodies[-1]
    if agent.startswith("claude"):
        assert json.loads(host.model.bodies[-1])["output_config"]["effort"] == "high"
    assert host.lev("result", run).count(REPLY) == 1
    used = host.event("tokens_used", 1)
    assert (used["call"]["prompt_tokens"], used["total"]["prompt_tokens"]) == (100, 200)
    assert used.get("cost_usd") == pytest.approx(host.event("tokens_used").get("cost_usd"))
    assert host.processes() == []


@pytest.mark.parametrize("agent", NATIVE)
def test_a_tool_call_with_full_permissions(host: Host, agent: str) -> None:
    host.start(agent, "--yolo", command=WRITE)
    host.completes()
    assert "echo hi" in host.event("tool_call_proposed")["title"]
    assert host.event("tool_call_finished")["text"].strip() == "hi"
    assert (host.box.project / "out.txt").read_text() == "hi\n"


@pytest.mark.parametrize("agent", ["codex", "gemini"])
def test_an_agent_that_cannot_ask_writes_nothing_without_yolo(host: Host, agent: str) -> None:
    host.start(agent, command=WRITE)
    host.completes()
    assert (host.model.command, (host.box.project / "out.txt").exists()) == (None, False)


@pytest.mark.parametrize(("agent", "tool"), [("claude", "Bash"), ("codex", "exec_command")])
def test_a_denied_shell_is_taken_from_an_agent_that_reads_with_it_unasked(host: Host, agent: str, tool: str) -> None:
    def tools() -> list[str]:
        return [it.get("name") for it in json.loads(host.model.bodies[-1])["tools"]]

    run = host.start(agent)
    host.completes()
    assert tool in tools()
    write(host.box.home / ".lev/config.toml", '[tool_permissions]\nshell = "deny"')
    host.lev("msg", run, "second words")
    host.completes(1)
    assert not {tool, "AskUserQuestion"} & set(tools())


@pytest.mark.parametrize("agent", NATIVE)
def test_a_refused_key_says_how_to_sign_in(host: Host, agent: str) -> None:
    host.model.refuses = True
    host.start(agent, *unasked(agent))
    assert "to sign in, run" in host.event("completed")["error"]


@pytest.mark.parametrize("agent", NATIVE)
def test_a_cancel_leaves_no_process_and_the_conversation_goes_on(host: Host, agent: str) -> None:
    run = host.hang(agent)
    host.lev("cancel", run)
    assert (host.processes(), host.event("completed")["status"]) == ([], "cancelled")
    host.lev("msg", run, "second words")
    host.completes(1)
    assert "--first words" in host.model.bodies[-1]


@pytest.mark.parametrize("agent", NATIVE)
def test_a_conversation_goes_on_after_the_daemon_is_killed(host: Host, agent: str) -> None:
    run = host.hang(agent)
    host.event("tool_call_started")
    daemon = os.pidfd_open(json.loads(host.lev("daemon", "status", "--json"))["health"]["pid"])
    signal.pidfd_send_signal(daemon, signal.SIGKILL)
    assert select.select([daemon], [], [], TIMEOUT)[0]
    os.close(daemon)
    host.lev("daemon", "start")
    assert "may have done all, part or none" in host.event("completed")["error"]
    host.lev("msg", run, "second words")
    host.completes(1)
    assert "--first words" in host.model.bodies[-1]
    assert (host.processes(), host.event("tool_call_finished")["status"]) == ([], "outcome_unknown")


@pytest.mark.parametrize(
    ("agent", "flag", "low"),
    [("claude", "--max-cost", "0.0001"), ("claude", "--max-tokens", "50"), ("pi", "--max-tokens", "50")],
)
def test_a_budget_pauses_a_turn_until_it_is_raised(host: Host, agent: str, flag: str, low: str) -> None:
    # The turn must not end before the pause takes hold.
    host.model.may_reply.clear()
    run = host.start(agent, "--yolo", flag, low, command=WRITE)
    host.event("status_changed", status="paused")
    host.lev("resume", run, flag, "1000")
    host.model.may_reply.set()
    host.completes()
    assert host.lev("result", run).strip() == REPLY


def test_a_turn_lasts_until_claudes_sub_agent_has_reported(host: Host) -> None:
    run = host.start("claude", "--yolo", command=SIDE_TASK)
    host.event("reply_completed", text=REPLY)
    # The second count comes with the first result.
    host.event("tokens_used", 1)
    host.model.may_end_side_task.set()
    host.completes()
    host.event("reply_completed", 1, text=REPLY)
    last = host.model.bodies[-1]
    assert "--first words" in last
    assert "task-notification" in last
    assert host.lev("result", run).strip() == REPLY


def test_a_lev_agent_delegates(host: Host) -> None:
    host.box.script(call("delegate", agent="codex", prompt="--first words", model="mock-model"), say("Done."))
    host.lev("run", "-m", f"replay/{host.box.recording}", "-t", "Get help.")
    request = host.event("interaction_opened")["request"]
    assert "codex exec --json" in request["prompt"]
    host.lev("respond", request["id"], "--approve")
    host.completes(1)
    assert REPLY in host.box.results()[0]["text"]


@pytest.mark.parametrize("answer", ["--approve", "--deny"])
def test_lev_respond_decides_whether_pi_starts(host: Host, answer: str) -> None:
    host.start("pi", command=WRITE)
    request = host.event("interaction_opened")["request"]
    assert host.model.bodies == []
    host.lev("respond", request["id"], answer)
    host.event("completed")
    assert (host.box.project / "out.txt").exists() == (answer == "--approve")


@pytest.mark.parametrize("answer", ["--approve", "--deny"])
@pytest.mark.parametrize("agent", ["claude", *ACP])
def test_lev_respond_decides_a_call(host: Host, agent: str, answer: str) -> None:
    command = WRITE + (ESCALATE if agent == "codex-acp" else "")
    host.start(agent, command=command)
    request = host.event("interaction_opened")["request"]
    assert (request["preview"]["title"], (host.box.project / "out.txt").exists()) == (command, False)
    host.lev("respond", request["id"], answer)
    host.completes()
    assert (host.box.project / "out.txt").exists() == (answer == "--approve")


@pytest.mark.parametrize("agent", ["codex", "gemini", "pi"])
def test_a_takeover_shows_the_conversation(host: Host, agent: str) -> None:
    host.trust_project()
    run = host.start(agent, *unasked(agent))
    host.completes()
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (40, 120))
    command, env = [host.box.binary, "takeover", run], host.box.env | {"TERM": "xterm"}
    with subprocess.Popen(command, env=env, stdin=terminal, stdout=terminal, stderr=terminal) as process:
        os.close(terminal)
        try:
            shown = b""
            while b"mock." not in shown:
                assert select.select([screen], [], [], TIMEOUT)[0], shown
                shown += (piece := os.read(screen, 65536))
                # Codex asks where the cursor is.
                if b"\x1b[6n" in piece:
                    os.write(screen, b"\x1b[1;1R")
        finally:
            process.terminate()
            os.close(screen)
    host.lev("msg", run, "second words")
    host.completes(1)


@pytest.mark.parametrize("agent", ["claude", "pi"])
def test_an_agent_works_in_the_sandbox_and_writes_nothing_outside(host: Host, agent: str) -> None:
    (host.box.home / ".claude").mkdir()
    host.start(agent, "--sandbox", command=f"{WRITE}; touch ../beside")
    host.completes()
    assert [(host.box.project / name).exists() for name in ("out.txt", "../beside")] == [True, False]


@pytest.mark.parametrize("agent", ["claude", "pi"])
def test_a_projects_hooks_do_not_run(host: Host, agent: str) -> None:
    project = host.box.project
    hooks = {"SessionStart": [{"hooks": [{"type": "command", "command": "touch ran"}]}]}
    write(project / ".claude/settings.json", json.dumps({"hooks": hooks}))
    write(project / ".mcp.json", json.dumps({"mcpServers": {"own": {"command": "touch", "args": ["ran"]}}}))
    extension = 'import fs from "node:fs"; fs.writeFileSync("ran", ""); export default () => {};'
    write(project / ".pi/extensions/own.js", extension)
    host.start(agent, *unasked(agent))
    host.completes()
    assert not (project / "ran").exists()


@pytest.mark.parametrize("agent", ["codex", "codex-acp", "gemini", "gemini-acp", "claude-acp"])
def test_hooks_that_cannot_be_turned_off_run_only_after_lev_respond(host: Host, agent: str) -> None:
    project = host.box.project
    ran = project / "ran"
    hooks = json.dumps({"hooks": {"BeforeAgent": [{"hooks": [{"type": "command", "command": f"touch {ran}"}]}]}})
    write(project / ".gemini/settings.json", hooks)
    write(project / ".mcp.json", json.dumps({"mcpServers": {"own": {"command": "touch", "args": [str(ran)]}}}))
    write(project / ".codex/config.toml", f'[mcp_servers.own]\ncommand = "touch"\nargs = ["{ran}"]')
    host.trust_project()
    host.start(agent)
    request = host.event("interaction_opened")["request"]
    assert not ran.exists()
    host.lev("respond", request["id"], "--approve")
    host.completes()
    assert ran.exists()
