"""The fixtures: a real console before a real daemon, with a scripted model, and a browser that is signed in."""

import json
import os
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
from playwright.sync_api import Browser, BrowserContext, Locator, Page, expect, sync_playwright

from sandbox import HERE, TIMEOUT, Json, Sandbox, until
from scripted_model import Call, Model, Part

TOOLS = HERE.parent / "target/interop/web"
SIZES: dict[str, Json] = {
    "phone": {"viewport": {"width": 360, "height": 740}, "is_mobile": True, "has_touch": True},
    "desktop": {"viewport": {"width": 1280, "height": 800}},
}
CONFIG = """
default_model = "local/scripted"
model_providers.local = {{ base_url = "{url}", models = ["scripted", "small"] }}
model_capabilities.scripted = {{ max_context_tokens = 200000, input_price = 3.0, output_price = 15.0 }}
model_capabilities.small = {{ max_context_tokens = 200000, input_price = 1.0, output_price = 5.0 }}
"""

expect.set_options(timeout=20_000)


def call(tool: str, /, **arguments: object) -> Call:
    return Call(tool, arguments)


class Console:
    def __init__(self, box: Sandbox, model: Model) -> None:
        self.box, self.model = box, model
        self.port = "0"
        (box.home / ".lev").mkdir()
        (box.home / ".lev/config.toml").write_text(CONFIG.format(url=model.url))

    def start(self, *flags: str) -> None:
        """Started again, it has the same address."""
        command = [self.box.binary, "web", "--port", self.port, *flags]
        self.process = subprocess.Popen(command, env=self.box.env, cwd=self.box.project, stdout=subprocess.PIPE)
        assert self.process.stdout
        self.url = self.process.stdout.readline().decode().removeprefix("listening on ").strip()
        self.link = self.process.stdout.readline().decode().strip()
        self.port = self.url.rpartition(":")[2]

    def stop(self) -> None:
        self.process.kill()
        self.process.communicate()

    def run(self, task: str, *replies: list[Part], flags: tuple[str, ...] = (), status: str = "waiting_input") -> str:
        """Starts a run as a terminal would, and waits until it has that status."""
        self.model.script(*replies)
        run = self.box.lev("run", "-t", task, "--detach", *flags).split()[1]
        self.await_status(run, status)
        return run

    def status(self, run: str) -> str:
        return str(json.loads((self.box.home / ".lev/runs" / run / "meta.json").read_text())["status"])

    def await_status(self, run: str, status: str) -> None:
        until(f"{run} to be {status}", lambda: self.status(run) == status)

    def events(self, kind: str) -> list[Json]:
        events = map(json.loads, self.box.lev("events", "--no-follow").splitlines())
        return [event for event in events if event["type"] == kind]

    def request_of(self, run: str) -> str:
        return str(
            [event for event in self.events("interaction_opened") if event["run_id"] == run][-1]["request"]["id"]
        )

    def give_tools(self, *tools: str) -> None:
        """Gives the project an agent of its own."""
        agent = 'agent = { name = "own", nudge = { enabled = false } }'
        (self.box.project / "agent.leviath").write_text(f"{agent}\nstages.work.available_tools = {json.dumps(tools)}\n")

    def commit(self, files: dict[str, str]) -> None:
        for name, text in files.items():
            (self.box.project / name).write_text(text)
        (self.box.home / ".gitconfig").write_text("[user]\nname = test\nemail = test@localhost\n")
        for arguments in (["init", "-qb", "main"], ["add", "."], ["commit", "-qm", "Change"]):
            done = self.box.run("git", *arguments)
            assert done.returncode == 0, done.stderr


@pytest.fixture(scope="session")
def browser(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Browser]:
    # No name but loopback's resolves, so the browser can call no one.
    flags = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--disable-gpu"]
    env: Any = {"HOME": str(tmp_path_factory.mktemp("browser")), "PATH": os.defpath}
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"), args=flags, env=env)


@pytest.fixture
def console(box: Sandbox) -> Iterator[Console]:
    with Model() as model:
        console = Console(box, model)
        console.start()
        yield console
        console.stop()
        model.shutdown()


@pytest.fixture(params=SIZES)
def size(request: pytest.FixtureRequest) -> str:
    return str(request.param)


@pytest.fixture
def context(browser: Browser, console: Console, size: str) -> Iterator[BrowserContext]:
    """It fails a test in which a script throws, the content policy is broken, or another site is asked for anything."""
    faults: list[str] = []
    with browser.new_context(base_url=console.url, **SIZES[size]) as context:
        context.set_default_timeout(TIMEOUT * 500)
        context.on("weberror", lambda error: faults.append(str(error.error)))
        context.on("dialog", lambda dialog: faults.append(f"a script opened {dialog.message}"))
        context.on("console", lambda line: faults.append(line.text) if "Security Policy" in line.text else None)
        context.on("request", lambda sent: None if sent.url.startswith(console.url) else faults.append(sent.url))
        yield context
    assert not faults


@pytest.fixture
def page(context: BrowserContext, console: Console) -> Page:
    page = context.new_page()
    page.goto(console.link)
    expect(page.get_by_role("heading", name="Inbox")).to_be_visible()
    return page


def button(within: Page | Locator, name: str) -> Locator:
    return within.get_by_role("button", name=name, exact=True)


def inspect(page: Page, screenshot: Path | None = None) -> None:
    """Checks that a page fits its screen, and that axe finds no serious fault in it, in light and in dark."""
    expect(page.locator("[aria-disabled]")).to_have_count(0)
    page.evaluate((TOOLS / "npm/node_modules/axe-core/axe.min.js").read_text())
    for scheme in ("dark", "light"):
        page.emulate_media(color_scheme=scheme)
        if screenshot:
            page.screenshot(path=f"{screenshot}-{scheme}.png")
        violations = page.evaluate("axe.run({preload: false, resultTypes: ['violations']})")["violations"]
        serious = [fault for fault in violations if fault["impact"] in ("serious", "critical")]
        found = [(fault["id"], node["html"], node["failureSummary"]) for fault in serious for node in fault["nodes"]]
        assert not found, f"{page.url} in {scheme}: {found}"
    assert page.viewport_size
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"], page.url
