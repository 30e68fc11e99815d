"""@ag-ui/client as the client, and ag-ui-validate as the judge of every stream that it got."""

import json

import pytest
from served import PEERS, TOKEN, WRITE, Served, serving

from sandbox import HERE, NODE, Json, Sandbox, call, say


def converse(lev: Served, verdict: str = "approve") -> Json:
    """Two turns. The client resolves after a failed run too, so the events are checked."""
    done = lev.box.run(NODE, str(HERE / "http/agui.cjs"), str(PEERS / "npm"), f"{lev.url}/agui", TOKEN, verdict)
    # The client warns of each event and field that it does not know.
    assert (done.returncode, done.stderr) == (0, "")
    seen: Json = json.loads(done.stdout)
    assert {run[-1]["type"] for run in seen["runs"]} == {"RUN_FINISHED"}
    assert len(seen["captures"]) == len(seen["runs"])
    for capture in seen["captures"]:
        (lev.box.home / "capture.sse").write_text(capture)
        judged = lev.program("ag-ui-validate", str(lev.box.home / "capture.sse"))
        assert judged.returncode == 0, judged.stdout + judged.stderr
    return seen


def contents(seen: Json, role: str) -> list[str]:
    return [it["content"] for it in seen["messages"] if it["role"] == role and it.get("content")]


def test_a_server_tool_and_a_second_turn(box: Sandbox) -> None:
    (box.project / "facts.txt").write_text("the sky is green\n")
    thoughtful = {"thinking": "Hm.", **say("Grüße.")}
    with serving(box, call("read_file", path="facts.txt"), thoughtful, say("Second turn.")) as lev:
        seen = converse(lev)
        assert contents(seen, "assistant") == ["Grüße.", "Second turn."]
        assert contents(seen, "reasoning") == ["Hm."]
        assert contents(seen, "tool") == [it["text"] for it in box.results()]
        assert "the sky is green" in contents(seen, "tool")[0]
        said = lev.get(f"/threads/{seen['runs'][0][0]['threadId']}/messages")["messages"]
        assert [it["content"] for it in said if it["role"] == "user"] == ["Go.", "Again."]


def test_two_front_end_calls_in_one_reply(box: Sandbox) -> None:
    twice = {"text": "Asking.", "calls": call("pick_colour")["calls"] * 2}
    with serving(box, twice, say("Teal it is."), say("Second turn.")) as lev:
        seen = converse(lev)
        assert [len(run[-1]["outcome"].get("pendingToolCallIds", [])) for run in seen["runs"]] == [2, 0, 0]
        assert [it["text"] for it in box.results()] == ["teal 1", "teal 2"]
        assert sorted(contents(seen, "tool")) == ["teal 1", "teal 2"]
        assert contents(seen, "assistant") == ["Asking.", "Teal it is.", "Second turn."]


def test_front_end_calls_around_a_server_call_that_asks(box: Sandbox) -> None:
    pick = call("pick_colour")["calls"]
    with serving(box, {"calls": pick + WRITE["calls"] + pick * 2}, say("Settled."), say("Second turn.")) as lev:
        seen = converse(lev)
        assert [len(run[-1]["outcome"].get("pendingToolCallIds", [])) for run in seen["runs"]] == [1, 0, 2, 0, 0]
        assert sorted(contents(seen, "tool")) == sorted(it["text"] for it in box.results())
        assert contents(seen, "assistant") == ["Settled.", "Second turn."]
        assert lev.note() == "hello\n"


@pytest.mark.parametrize(("verdict", "note"), [("approve", "hello\n"), ("reject", None)])
def test_an_interrupt_and_its_resume(box: Sandbox, verdict: str, note: str | None) -> None:
    with serving(box, WRITE, say("Settled."), say("Second turn.")) as lev:
        seen = converse(lev, verdict)
        (interrupt,) = seen["runs"][0][-1]["outcome"]["interrupts"]
        (result,) = (it for it in seen["messages"] if it["role"] == "tool")
        assert (interrupt["reason"], interrupt["toolCallId"]) == ("tool_call", result["toolCallId"])
        assert contents(seen, "assistant") == ["Settled.", "Second turn."]
        assert lev.note() == note


def test_the_validator_as_a_live_client(box: Sandbox) -> None:
    with serving(box, say("Hello.")) as lev:
        header = f"Authorization: Bearer {TOKEN}"
        done = lev.program("ag-ui-validate", f"{lev.url}/agui", "--header", header, "--timeout", "45")
        assert done.returncode == 0, done.stdout + done.stderr
        assert [it["status"] for it in lev.get("/threads")["threads"]] == ["complete"]
