"""graph-agents-cli as the client, in chat and in A2A mode. It can exit 0 on a failed run, so effects are checked."""

import json

import pytest
from served import TOKEN, WRITE, Served, serving

from sandbox import Sandbox, call, say

MODES = pytest.mark.parametrize("mode", ["chat", "a2a"])


def cli(lev: Served, *arguments: str, key: str = TOKEN, fails: bool = False) -> str:
    lev.box.env |= {
        "GRAPH_AGENTS_CLI_API_KEY": key,
        "GRAPH_AGENTS_CLI_NO_UPDATE_CHECK": "1",
        "OTEL_INSTRUMENTATION_A2A_SDK_ENABLED": "false",
        "COLUMNS": "500",
    }
    done = lev.program("graph-agents-cli", *arguments, "--url", lev.url)
    assert (done.returncode != 0) == fails, done.stdout + done.stderr
    return done.stdout + done.stderr


def park(lev: Served, mode: str) -> str:
    """Runs until the write asks, and returns the approval's id."""
    shown = cli(lev, "run", "Write.", "--mode", mode, "--thread-id", "T1")
    (request,) = json.loads(lev.box.lev("respond", "--json"))
    approval: str = request["id"]
    assert approval in shown
    assert "note.txt" in shown
    assert lev.note() is None
    return approval


@MODES
def test_a_reply_a_tool_call_and_a_continued_thread(box: Sandbox, mode: str) -> None:
    (box.project / "facts.txt").write_text("the sky is green\n")
    with serving(box, call("read_file", path="facts.txt"), say("Grüße from lev."), say("Second turn.")) as lev:
        first = cli(lev, "run", "Read.", "--mode", mode)
        assert first.count("Grüße from lev.") == 1
        assert mode == "a2a" or "read_file" in first
        (result,) = box.results()
        assert "the sky is green" in result["text"]
        (thread,) = (row["thread_id"] for row in lev.get("/threads")["threads"])
        assert thread in first
        second = cli(lev, "run", "Again.", "--mode", mode, "--thread-id", thread)
        assert "Second turn." in second
        assert "Grüße" not in second
        said = lev.get(f"/threads/{thread}/messages")["messages"]
        assert [it["content"] for it in said if it["role"] == "user"] == ["Read.", "Again."]


@MODES
def test_a_parked_call_blocks_the_thread_until_it_is_approved(box: Sandbox, mode: str) -> None:
    with serving(box, WRITE, say("Written.")) as lev:
        approval = park(lev, mode)
        refused = cli(lev, "run", "Hurry.", "--mode", mode, "--thread-id", "T1", fails=True)
        assert "approval" in refused
        assert "Hurry." not in json.dumps(lev.get("/threads/T1/messages"))
        assert approval in cli(lev, "approvals", "list", "--json")
        assert "Written." in cli(lev, "approvals", "approve", approval)
        assert lev.note() == "hello\n"


@MODES
def test_a_rejection_reaches_the_model(box: Sandbox, mode: str) -> None:
    with serving(box, WRITE, say("Left alone.")) as lev:
        rest = cli(lev, "approvals", "reject", park(lev, mode), "--comment", "not there", "--thread-id", "T1")
        assert "Left alone." in rest
        assert [it["text"] for it in box.results()] == ["[denied] the user declined this call: not there"]
        assert lev.note() is None


@MODES
def test_a_wrong_key_starts_nothing(box: Sandbox, mode: str) -> None:
    with serving(box, say("Never.")) as lev:
        assert "401" in cli(lev, "run", "Hi.", "--mode", mode, key="wrong", fails=True)
        assert lev.get("/threads") == {"threads": []}


def test_the_openapi_document_is_valid(box: Sandbox) -> None:
    with serving(box, say("Never.")) as lev:
        (box.project / "openapi.json").write_text(json.dumps(lev.get("/openapi.json")))
        done = lev.program("openapi-spec-validator", "openapi.json")
        assert done.returncode == 0, done.stdout + done.stderr
