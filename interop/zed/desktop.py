"""The real Zed on a screen of its own, with lev as its agent and a record of what passes between the two."""

import json
import shlex
import shutil
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from sandbox import EVERYTHING, HERE, NODE, TIMEOUT, Json, Sandbox, Wire, until

INSTALL = HERE.parent / "target/interop/zed/editor"
SCREENSHOTS = HERE.parent / "target/interop/zed/screenshots"
LOGS = HERE.parent / "target/interop/zed/logs"
# How many seconds Zed gets to act on a key.
PATIENCE = 5
ALLOW = "F2"
REJECT = "F3"

# `agent_servers` is as docs/guides/zed.md has it. Besides an MCP server, the rest keeps Zed quiet.
SETTINGS: Json = {
    "agent_servers": {"lev": {"type": "custom", "command": "lev", "args": ["agent-client"], "env": {}}},
    "context_servers": {"every": {"command": NODE, "args": [EVERYTHING, "stdio"], "env": {}}},
    "telemetry": {"diagnostics": False, "metrics": False},
    "auto_update": False,
    "auto_install_extensions": {"html": False},
    "enable_language_server": False,
    "languages": {"Markdown": {"prettier": {"allowed": False}}},
    "session": {"trust_all_worktrees": True},
    "cursor_blink": False,
    "soft_wrap": "editor_width",
    "title_bar": {"show_onboarding_banner": False, "show_sign_in": False},
}

KEYS: Json = {
    "f1": ["agent::NewExternalAgentThread", {"agent": {"custom": {"name": "lev"}}}],
    "f2": "agent::AllowOnce",
    "f3": "agent::RejectOnce",
}

# Stands in `lev`'s place on Zed's PATH, and copies both directions to files.
TAP = """#!/bin/sh
log={folder}/$(date +%s%N)
tee "$log.zed" | {lev} "$@" | tee "$log.lev"
"""


class Zed:
    def __init__(self, box: Sandbox) -> None:
        self.box = box
        self.processes: list[subprocess.Popen[bytes]] = []
        self.env = box.env | {"ZED_ALLOW_ROOT": "true", "ZED_ALLOW_EMULATED_GPU": "1", "LANG": "C.UTF-8"}

    def start(self) -> None:
        shutil.rmtree(LOGS, ignore_errors=True)
        self.write_settings()
        # With the Composite extension, Zed's window stays black.
        options = ["-screen", "0", "1280x900x24", "-nolisten", "tcp", "-extension", "Composite"]
        server = subprocess.Popen(["Xvfb", "-displayfd", "1", *options], env=self.env, stdout=subprocess.PIPE)
        self.processes.append(server)
        assert server.stdout
        self.env["DISPLAY"] = f":{int(server.stdout.readline())}"
        self.spawn("openbox")
        self.spawn(str(INSTALL / "lib/zed/zed-editor"), str(self.box.project))
        until("Zed's window", self.title)

    def write_settings(self) -> None:
        config = self.box.home / ".config/zed"
        programs = self.box.home / "bin"
        runtime = self.box.home / "run"
        for folder in (config, programs, runtime, LOGS):
            folder.mkdir(mode=0o700, parents=True)
        self.env["XDG_RUNTIME_DIR"] = str(runtime)
        (config / "settings.json").write_text(json.dumps(SETTINGS))
        (config / "keymap.json").write_text(json.dumps([{"bindings": KEYS}]))
        tap = programs / "lev"
        tap.write_text(TAP.format(folder=shlex.quote(str(LOGS)), lev=shlex.quote(self.box.binary)))
        tap.chmod(0o755)
        # Zed takes its PATH from a login shell.
        (self.box.home / ".profile").write_text('PATH="$HOME/bin:$PATH"\n')

    def spawn(self, *command: str) -> None:
        with (LOGS / "desktop.log").open("ab") as log:
            self.processes.append(subprocess.Popen(command, env=self.env, stdout=log, stderr=log))

    def close(self) -> None:
        for process in reversed(self.processes):
            process.terminate()
            process.wait()
        for log in (".lev/daemon.log", ".local/share/zed/logs/Zed.log"):
            if (self.box.home / log).exists():
                shutil.copy(self.box.home / log, LOGS)

    def xdotool(self, *arguments: str) -> str:
        return subprocess.run(["xdotool", *arguments], env=self.env, capture_output=True, text=True).stdout.strip()

    def title(self) -> str:
        return self.xdotool("getactivewindow", "getwindowname")

    def press(self, *keys: str) -> None:
        self.xdotool("key", *keys)

    def type(self, text: str) -> None:
        self.xdotool("type", "--delay", "5", text)

    def screen(self) -> bytes:
        return subprocess.check_output(["xwd", "-root", "-silent"], env=self.env)

    def screenshot(self, name: str) -> None:
        self.settle()
        SCREENSHOTS.mkdir(parents=True, exist_ok=True)
        subprocess.run(["convert", "xwd:-", str(SCREENSHOTS / f"{name}.png")], input=self.screen(), check=True)

    def frames(self, side: str) -> Wire:
        """What `zed` or `lev` has sent on the newest connection."""
        logs = sorted(LOGS.glob(f"*.{side}"))
        whole_lines = logs[-1].read_bytes().split(b"\n")[:-1] if logs else []
        return Wire(json.loads(line) for line in whole_lines)

    def repeat(self, what: str, act: Callable[[], object], is_done: Callable[[], object]) -> None:
        """Acts until it has had its effect. Zed drops a key that comes before its view is drawn."""
        deadline = time.monotonic() + TIMEOUT
        while not is_done():
            assert time.monotonic() < deadline, f"could not {what}"
            act()
            again_at = time.monotonic() + PATIENCE
            while not is_done() and time.monotonic() < again_at:
                time.sleep(0.05)

    def settle(self) -> None:
        """Waits until the screen has stopped changing, or for as long as a spinner would keep it from that."""
        deadline = time.monotonic() + PATIENCE
        before, now = b"", self.screen()
        while now != before and time.monotonic() < deadline:
            time.sleep(0.4)
            before, now = now, self.screen()

    def requests(self, side: str, method: str) -> list[Json]:
        return [frame for frame in self.frames(side) if frame.get("method") == method]

    def reply(self, side: str, request: Json) -> Json | None:
        """What `side` has replied to the other's request."""
        return next((it for it in self.frames(side) if it.get("id") == request["id"] and "method" not in it), None)

    def new_thread(self) -> str:
        """Returns the session's id. Zed starts a new bridge for each thread."""
        bridges = len(list(LOGS.glob("*.zed")))
        self.repeat("start a thread", lambda: self.press("F1"), lambda: len(list(LOGS.glob("*.zed"))) > bridges)
        (request,) = until("session/new", lambda: self.requests("zed", "session/new"))
        session: str = until("the session", lambda: self.reply("lev", request))["result"]["sessionId"]
        self.settle()
        return session

    def load_last_thread(self) -> str:
        """Opens the thread that follows the present one in the history, and returns its id."""
        self.press("ctrl+shift+h")
        self.settle()
        self.press("Down", "Return")
        (request,) = until("session/load", lambda: self.requests("zed", "session/load"))
        assert "result" in until("the thread", lambda: self.reply("lev", request))
        self.settle()
        return str(request["params"]["sessionId"])

    def open_file(self, path: str) -> None:
        subprocess.run([INSTALL / "bin/zed", self.box.project / path], env=self.env, check=True, timeout=TIMEOUT)
        until(f"Zed to open {path}", lambda: self.title().endswith(Path(path).name))
        self.settle()

    def mention(self, letter: str) -> None:
        """Mentions the one file whose name has this letter."""
        # On two cores, Zed can hang for good when a key interrupts a search for files.
        for key in ("at", letter, "Return"):
            self.press(key)
            self.settle()

    def choose_mode(self, mode: str) -> None:
        def chosen() -> list[str]:
            return [update["currentModeId"] for update in self.frames("lev").updates("current_mode_update")]

        def cycle() -> None:
            count = len(chosen())
            self.press("shift+Tab")
            until("the next mode", lambda: chosen()[count:])
            self.settle()

        while chosen()[-1:] != [mode]:
            cycle()

    def say(self, text: str) -> Json:
        """Sends a prompt, and returns its request."""
        sent = len(self.requests("zed", "session/prompt"))

        def send() -> None:
            self.press("ctrl+a")
            self.type(text)
            self.press("Return")

        self.repeat("send a prompt", send, lambda: len(self.requests("zed", "session/prompt")) > sent)
        return self.requests("zed", "session/prompt")[sent]

    def end_of(self, prompt: Json) -> Json:
        return until("the turn's end", lambda: self.reply("lev", prompt))

    def permission_request(self, number: int) -> Json:
        """Waits for the request with this number, counted from 0."""
        return until("a request", lambda: self.requests("lev", "session/request_permission")[number:])[0]

    def answer(self, request: Json, key: str) -> None:
        self.repeat("answer a request", lambda: self.press(key), lambda: self.reply("zed", request))
