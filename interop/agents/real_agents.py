"""The real agents as lev runs, each with an empty home, a made-up key and a model on loopback."""

import json
import os
import pty
import select
import subprocess
import termios
from collections.abc import Iterator

import pytest
from hosting import Host, hosting, write
from model_server import ESCALATE, REPLY, SIDE_TASK, Model, RemoteModel

from sandbox import TIMEOUT, Sandbox, call, say, until

NATIVE = ["claude", "codex", "gemini", "pi"]
ACP = ["claude-acp", "codex-acp", "gemini-acp"]
WRITE = "echo hi > out.txt && cat out.txt"
# It notes each start in `starts`, and ends once there is a file `go`.
WAIT_FOR_GO = "echo once >> starts; until test -e go; do sleep 0.05; done; echo real result"


@pytest.fixture
def host(box: Sandbox) -> Iterator[Host]:
    with hosting(box, Model()) as host:
        yield host


def in_cell(host: Host, agent: str) -> list[str]:
    """The flags under which it runs commands, confined."""
    flags = ["--sandbox"]
    # These two cannot ask lev, and run no command that writes unless they have full permissions.
    if agent in ("codex", "gemini"):
        flags.append("--yolo")
    # Only their own config has the model's address.
    if agent in ("codex", "codex-acp", "pi"):
        flags += ["--allow-host", host.model.url.split("//")[1]]
    return flags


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
def test_a_turn_goes_on_through_a_kill_and_a_restart_of_the_daemon(host: Host, agent: str) -> None:
    run = host.start(agent, "--yolo", command=WAIT_FOR_GO)
    until("the command", (starts := host.box.project / "starts").exists)
    host.kill_daemon()
    host.lev("daemon", "start")
    host.lev("daemon", "restart")
    # The command ends, and the agent asks its model again, with no daemon.
    host.kill_daemon()
    (host.box.project / "go").touch()
    until("the model to get the result", lambda: len(host.model.bodies) == 2)
    host.lev("daemon", "start")
    host.completes()
    results = [(it["status"], it["text"].strip()) for it in host.events("tool_call_finished")]
    assert results == [("completed", "real result")]
    assert host.lev("result", run).strip().endswith(REPLY)
    assert host.events("tokens_used")[-1]["total"]["prompt_tokens"] == 200
    assert (starts.read_text(), len(host.model.bodies), host.processes()) == ("once\n", 2, [])


@pytest.mark.parametrize("agent", ["claude", *ACP])
def test_an_open_approval_keeps_its_id_through_a_kill_and_a_restart(host: Host, agent: str) -> None:
    host.start(agent, command=WAIT_FOR_GO + (ESCALATE if agent == "codex-acp" else ""))
    request = host.event("interaction_opened")["request"]
    host.kill_daemon()
    host.lev("daemon", "start")
    host.lev("daemon", "restart")
    assert not (starts := host.box.project / "starts").exists()
    host.lev("respond", request["id"], "--approve")
    # The next daemon cannot know whether the agent has had this answer.
    host.kill_daemon()
    host.lev("daemon", "start")
    (host.box.project / "go").touch()
    host.completes()
    assert [it["request"]["id"] for it in host.events("interaction_opened")] == [request["id"]]
    assert [it["status"] for it in host.events("tool_call_finished")] == ["completed"]
    assert "real result" in host.model.bodies[-1].replace("echo real result", "")
    assert (starts.read_text(), len(host.model.bodies), host.processes()) == ("once\n", 2, [])


def test_a_paused_agent_goes_on_under_the_next_daemon(host: Host) -> None:
    run = host.start("claude", "--allow", "shell", "--allow", "write_file", command=WAIT_FOR_GO)
    until("the command", (starts := host.box.project / "starts").exists)
    host.lev("pause", run)
    host.kill_daemon()
    (host.box.project / "go").touch()
    host.lev("daemon", "start")
    host.lev("resume", run)
    host.completes()
    assert (starts.read_text(), host.event("tool_call_finished")["text"].strip()) == ("once\n", "real result")


def test_an_agent_ends_when_no_daemon_comes(host: Host) -> None:
    write(host.box.home / ".lev/config.toml", '[limits]\nlinger = "1s"')
    host.hang("claude")
    host.kill_daemon()
    until("every process to end", lambda: not host.processes())
    host.lev("daemon", "start")
    assert "may have done all, part or none" in host.event("completed")["error"]


@pytest.mark.parametrize("agent", NATIVE)
def test_a_stop_of_the_daemon_leaves_no_process_and_the_conversation_goes_on(host: Host, agent: str) -> None:
    run = host.hang(agent)
    host.event("tool_call_started")
    host.lev("daemon", "stop")
    assert host.processes() == []
    host.lev("daemon", "start")
    assert "may have done all, part or none" in host.event("completed")["error"]
    host.lev("msg", run, "second words")
    host.completes(1)
    assert "--first words" in host.model.bodies[-1]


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
    host.start(agent, *in_cell(host, agent), command=f"{WRITE}; touch ../beside")
    host.completes()
    assert [(host.box.project / name).exists() for name in ("out.txt", "../beside")] == [True, False]


@pytest.mark.parametrize("agent", NATIVE + ACP)
def test_a_commit_in_a_cell_arrives_on_the_runs_branch(host: Host, agent: str) -> None:
    host.make_repository()
    command = "readlink /proc/self/ns/net > network && git add network && git commit -m Inside"
    command += ESCALATE if agent == "codex-acp" else ""
    run = host.start(agent, *in_cell(host, agent), "--worktree", command=command)
    host.completes()
    assert host.git("log", "--format=%s", f"main..lev/{run}") == "Inside", host.events("tool_call_finished")
    assert host.git("show", f"lev/{run}:network") != os.readlink("/proc/self/ns/net")
    assert host.events("interaction_opened") == []
    host.lev("msg", run, "second words")
    host.completes(1)
    assert "--first words" in host.model.bodies[-1]
    until("the cell to end", lambda: not host.processes())


@pytest.mark.parametrize("agent", NATIVE)
def test_an_agent_in_a_cell_reaches_its_model_through_the_next_daemon(host: Host, agent: str) -> None:
    host.start(agent, *in_cell(host, agent), command=WAIT_FOR_GO)
    until("the command", (starts := host.box.project / "starts").exists)
    host.model.may_reply.clear()
    host.kill_daemon()
    (host.box.project / "go").touch()
    host.lev("daemon", "start")
    # This restart cuts a call to the model short, which the agent must make again.
    until("the model to get the result", lambda: len(host.model.bodies) == 2)
    host.lev("daemon", "restart")
    host.model.may_reply.set()
    host.completes()
    assert [it["text"].strip() for it in host.events("tool_call_finished")] == ["real result"]
    assert starts.read_text() == "once\n"


@pytest.mark.parametrize("agent", NATIVE)
def test_an_agent_in_a_cell_reaches_a_remote_model_through_the_proxy(box: Sandbox, agent: str) -> None:
    model = RemoteModel(box.project)
    with hosting(box, model) as host:
        box.env |= dict.fromkeys(["http_proxy", "https_proxy"], model.proxy_url)
        box.env |= dict.fromkeys(["NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE"], str(model.certificate))
        host.start(agent, *in_cell(host, agent), command=WRITE)
        host.completes()
        assert ((box.project / "out.txt").read_text(), host.events("interaction_opened")) == ("hi\n", [])


def test_time_counts_while_an_agent_works_beside_a_request_about_a_host(host: Host) -> None:
    with Model() as unlisted:
        fetch = f"curl --silent --noproxy '' {unlisted.url} > /dev/null"
        run = host.start("claude", "--sandbox", command=f"{fetch} & {WAIT_FOR_GO}")
        request = host.event("interaction_opened")["request"]
        assert request["arguments"]["port"] == unlisted.server_port
        host.lev("pause", run)
        host.lev("resume", run, "--max-time", "2s")
        assert host.event("status_changed", 1, status="paused")["waiting_on"]["limit"] == "time"
        unlisted.shutdown()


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
