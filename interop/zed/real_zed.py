"""One Zed window, in which each test starts a thread of its own. They assert on files and on frames."""

import json
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

import pytest
from desktop import ALLOW, REJECT, Zed

from sandbox import Json, Sandbox, until
from scripted_model import Call, Model

CONFIG = """
default_provider = "local"

[model_providers.local]
base_url = "{url}"
models = ["scripted"]
"""

PRICES = '''"""Prices, in cents."""


def with_discount(price: int, percent: int) -> int:
    return price - price * percent // 10
'''


@pytest.fixture(scope="module")
def window() -> Iterator[Zed]:
    with tempfile.TemporaryDirectory(prefix="lev-") as root:
        zed = Zed(Sandbox(Path(root).resolve()))
        try:
            zed.start()
            yield zed
        finally:
            zed.close()
            zed.box.lev("daemon", "stop")


@pytest.fixture
def zed(window: Zed, request: pytest.FixtureRequest) -> Iterator[Zed]:
    yield window
    window.screenshot(request.node.name.removeprefix("test_"))


@pytest.fixture
def model(window: Zed) -> Iterator[Model]:
    with Model() as model:
        home = window.box.home / ".lev"
        home.mkdir(mode=0o700, exist_ok=True)
        (home / "config.toml").write_text(CONFIG.format(url=model.url))
        yield model
        model.shutdown()


def read(path: str) -> Call:
    return Call("read_file", {"path": path})


def edit(path: str, old: str, new: str) -> Call:
    return Call("edit_file", {"path": path, "old_str": old, "new_str": new})


def shell(command: str) -> Call:
    return Call("shell", {"command": command})


def stop_reason(zed: Zed, prompt: Json) -> str:
    reply = zed.end_of(prompt)
    assert "result" in reply, reply
    return str(reply["result"]["stopReason"])


def terminal_output(zed: Zed) -> str:
    metas = (update.get("_meta", {}) for update in zed.frames("lev").updates("tool_call_update"))
    return "".join(meta["terminal_output"]["data"] for meta in metas if "terminal_output" in meta)


def status(zed: Zed, run: str) -> str:
    return str(json.loads((zed.box.home / ".lev/runs" / run / "meta.json").read_text())["status"])


def test_a_reply_streams(zed: Zed, model: Model) -> None:
    goes_on = threading.Event()
    model.script(["Grüße from ", goes_on, "**lev**."])
    zed.new_thread()
    prompt = zed.say("Say hello.")
    until("the first words", lambda: zed.frames("lev").text() == "Grüße from ")
    goes_on.set()
    assert stop_reason(zed, prompt) == "end_turn"
    assert zed.frames("lev").text() == "Grüße from **lev**."
    assert model.requests[0]["messages"][-1]["content"] == "Say hello."


def test_an_approved_edit_is_made_through_zed(zed: Zed, model: Model) -> None:
    file = zed.box.project / "shop/__init__.py"
    file.parent.mkdir()
    file.write_text(PRICES)
    (zed.box.project / "test.sh").write_text(
        "grep -q '// 100' shop/__init__.py && echo '1 passed' && exit\n"
        r"printf '\033[31mFAILED\033[0m with_discount(2000, 10): expected 1800, got 0\n'; exit 1"
    )
    model.script(
        [shell("sh test.sh"), read("shop/__init__.py")],
        ["A percentage is divided by 10, not by 100.", edit("shop/__init__.py", "// 10", "// 100")],
        ["Fixed."],
    )
    zed.open_file("shop/__init__.py")
    zed.new_thread()
    prompt = zed.say("The discount test fails. Fix it.")
    zed.answer(zed.permission_request(0), ALLOW)
    request = zed.permission_request(1)
    zed.screenshot("an_edit_asks")
    assert file.read_text() == PRICES
    zed.answer(request, ALLOW)
    assert stop_reason(zed, prompt) == "end_turn"
    assert file.read_text() == PRICES.replace("// 10", "// 100")
    assert len(zed.requests("lev", "fs/write_text_file")) == 1
    assert terminal_output(zed).startswith("\x1b[31mFAILED\x1b[0m")


def test_a_rejected_edit_changes_nothing(zed: Zed, model: Model) -> None:
    file = zed.box.project / "kept.txt"
    file.write_text("as it was\n")
    model.script([edit("kept.txt", "was", "is")], ["Left alone."])
    zed.new_thread()
    prompt = zed.say("Change it.")
    zed.answer(zed.permission_request(0), REJECT)
    assert stop_reason(zed, prompt) == "end_turn"
    assert file.read_text() == "as it was\n"
    assert model.results()[0].startswith("[denied]")
    assert not zed.requests("lev", "fs/write_text_file")


def test_three_edits_of_a_large_file_arrive_beside_unsaved_text(zed: Zed, model: Model) -> None:
    file = zed.box.project / "large.txt"
    filler = "a line of filler\n" * 4600
    file.write_text(f"\ntodo a\n{filler}todo b\ntodo c\n")
    model.script([edit("large.txt", f"todo {name}", f"done {name}") for name in "abc"], ["All three are done."])
    zed.open_file("large.txt")
    zed.type("typed and not saved")
    zed.new_thread()
    assert file.read_text().startswith("\n")
    prompt = zed.say("Do the three.")
    for number in range(3):
        zed.answer(zed.permission_request(number), ALLOW)
    assert stop_reason(zed, prompt) == "end_turn"
    assert file.read_text().replace(filler, "…") == "typed and not saved\ndone a\n…done b\ndone c\n"
    assert len(zed.requests("lev", "fs/write_text_file")) == 3


def test_the_mode_auto_asks_for_nothing_and_reads_see_what_commands_did(zed: Zed, model: Model) -> None:
    project = zed.box.project
    (project / "log.txt").write_bytes(b"\xef\xbb\xbfone\r\n")
    (project / "both.txt").write_text("\nmiddle\nend\n")
    model.script(
        [read("absent.txt"), read("log.txt"), read("both.txt")],
        [shell(r"printf 'two\r\n' >> log.txt; echo appended >> both.txt"), read("log.txt")],
        [edit("log.txt", "one", "1"), edit("both.txt", "middle", "edited")],
        [shell("cp log.txt copy.txt; rm log.txt"), read("log.txt")],
        ["Done."],
    )
    zed.open_file("both.txt")
    zed.type("unsaved")
    zed.new_thread()
    zed.choose_mode("auto")
    assert stop_reason(zed, zed.say("Go.")) == "end_turn"
    results = model.results()
    assert "No such file" in results[0]
    assert results[4] == "1\tone\n2\ttwo\n[it has CRLF line ends, which edits keep]"
    assert "No such file" in results[-1]
    assert (project / "copy.txt").read_bytes() == b"\xef\xbb\xbf1\r\ntwo\r\n"
    assert (project / "both.txt").read_text() == "unsaved\nedited\nend\nappended\n"
    assert not zed.requests("lev", "session/request_permission")


def test_a_command_is_stopped(zed: Zed, model: Model) -> None:
    model.script([shell("echo $$ > pid; echo started; sleep 600")])
    zed.new_thread()
    prompt = zed.say("Wait.")
    zed.answer(zed.permission_request(0), ALLOW)
    until("its output", lambda: terminal_output(zed) == "started\n")
    process = Path("/proc") / (zed.box.project / "pid").read_text().strip()
    assert process.exists()
    zed.repeat("stop the turn", lambda: zed.press("Escape"), lambda: zed.requests("zed", "session/cancel"))
    assert stop_reason(zed, prompt) == "cancelled"
    assert not process.exists()


def test_lev_respond_answers_in_zeds_place(zed: Zed, model: Model) -> None:
    model.script([Call("write_file", {"path": "notes/new.md", "content": "# Notes\n"})], ["Written."])
    zed.new_thread()
    prompt = zed.say("Write the notes.")
    request = zed.permission_request(0)
    (listed,) = json.loads(zed.box.lev("respond", "--json"))
    zed.box.lev("respond", listed["id"], "--approve")
    assert stop_reason(zed, prompt) == "end_turn"
    assert (zed.box.project / "notes/new.md").read_text() == "# Notes\n"
    assert zed.frames("lev").params("$/cancel_request") == [{"requestId": request["id"]}]


def test_a_tool_of_zeds_mcp_server_is_called(zed: Zed, model: Model) -> None:
    model.script([Call("every__echo", {"message": "héllo"})], ["It answered."])
    zed.new_thread()
    prompt = zed.say("Call the server.")
    request = zed.permission_request(0)
    zed.screenshot("an_mcp_call_asks")
    zed.answer(request, ALLOW)
    assert stop_reason(zed, prompt) == "end_turn"
    assert model.results() == ["Echo: héllo"]


def test_a_childs_approval_is_asked_in_its_parents_thread(zed: Zed, model: Model) -> None:
    blueprint = zed.box.project / "agent.leviath"
    blueprint.write_text('[agent]\nnudge = { enabled = false }\n[stages.lead]\navailable_tools = ["@subagent"]\n')
    spawn = Call("spawn_agent", {"blueprint": "coder", "task": "Make the file.", "wait": True})
    model.script([spawn], [shell("echo made > by_child.txt")], ["Made."], ["The child made it."])
    try:
        zed.new_thread()
        prompt = zed.say("Delegate.")
        request = zed.permission_request(0)
        zed.screenshot("a_child_asks")
        zed.answer(request, ALLOW)
        assert stop_reason(zed, prompt) == "end_turn"
    finally:
        blueprint.unlink()
    assert request["params"]["toolCall"]["title"].startswith("child ")
    assert (zed.box.project / "by_child.txt").read_text() == "made\n"


def test_a_thread_that_was_left_goes_on_and_says_so_when_it_is_loaded(zed: Zed, model: Model) -> None:
    goes_on = threading.Event()
    (zed.box.project / "quiz.txt").write_text("the text of the mentioned file\n")
    model.script([goes_on, "Finished while you were away."])
    run = zed.new_thread()
    zed.mention("q")
    zed.type("needs a look.")
    zed.press("Return")
    until("the model's call", lambda: model.requests)
    assert "the text of the mentioned file" in model.requests[0]["messages"][-1]["content"]
    zed.new_thread()
    assert zed.load_last_thread() == run
    until("the word that it is at work", lambda: "still at work" in zed.frames("lev").text())
    replayed = [chunk["content"] for chunk in zed.frames("lev").updates("user_message_chunk")]
    assert [block.get("name") or block["text"] for block in replayed] == ["quiz.txt", " needs a look."]
    goes_on.set()
    until("its end", lambda: "The run has finished." in zed.frames("lev").text())
    assert status(zed, run) == "complete"
    assert stop_reason(zed, zed.say("/detach ")) == "end_turn"
    assert "Detached" in zed.frames("lev").text()


def test_a_long_run_from_a_terminal_is_loaded_with_its_commands(zed: Zed, model: Model) -> None:
    for step in range(72):
        model.script([f"Step {step}.", shell(f"echo {step}")])
    model.script(["That was all."], ["Elsewhere."], ["A summary of 72 steps."])
    run = json.loads(zed.box.lev("run", "-t", "Count far.", "--yolo", "--wait", "--json"))["run_id"]
    elsewhere = [zed.box.binary, "run", "-t", "In another folder.", "--wait"]
    subprocess.run(elsewhere, env=zed.box.env, cwd=zed.box.home / "bin", check=True, capture_output=True)
    zed.new_thread()
    (listing, *_) = until("the history", lambda: zed.requests("zed", "session/list"))
    sessions = until("the history", lambda: zed.reply("lev", listing))["result"]["sessions"]
    assert {session["cwd"] for session in sessions} == {str(zed.box.project)}
    assert zed.load_last_thread() == run
    assert len(zed.frames("lev").calls()) == 72
    # Zed sends no command that it has not been told of.
    assert stop_reason(zed, zed.say("/compact ")) == "end_turn"
    assert "A summary of 72 steps." in zed.frames("lev").text()
