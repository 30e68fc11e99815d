"""The Python ACP SDK as the client."""

import asyncio
import os

import pytest

from editor import open_editor, until
from sandbox import Wire, call, say

WRITE = call("write_file", path="note.txt", content="hello\n")


def alive(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


async def test_a_turn_is_streamed(box):
    wait = call("shell", command="echo ear''ly; until [ -e go ]; do sleep 0.05; done")
    box.script({"thinking": "Hm.", "text": "Starting.", **wait}, say("Finished."))
    async with open_editor(box) as editor:
        session = await editor.new_session()
        turn = asyncio.create_task(editor.prompt(session))
        await until(lambda: any("early" in str(c.get("content")) for c in editor.wire.calls()))
        assert editor.wire.text("agent_thought_chunk") == "Hm."
        assert editor.wire.text().strip() == "Starting."
        assert not turn.done()
        (box.project / "go").touch()
        assert await turn == "end_turn"
    assert editor.wire.text().endswith("Finished.")
    assert [(c["kind"], c["status"]) for c in editor.wire.calls()] == [("execute", "completed")]
    assert {params["sessionId"] for params in editor.wire.params("session/update")} == {session}


@pytest.mark.parametrize(
    ("answer", "requests", "status"),
    [
        ("allow_once", 2, "completed"),
        ("allow_always", 1, "completed"),
        ("allow_in_project", 1, "completed"),
        ("reject_once", 2, "failed"),
        ("reject_always", 1, "failed"),
    ],
)
async def test_permission(box, answer, requests, status):
    box.script(WRITE, call("write_file", path="note.txt", content="again\n"), say("Done."))
    async with open_editor(box) as editor:
        editor.permission = answer
        assert await editor.prompt(await editor.new_session()) == "end_turn"
    asked = [params["toolCall"]["toolCallId"] for params in editor.wire.params("session/request_permission")]
    assert asked == [c["toolCallId"] for c in editor.wire.calls()][:requests]
    assert [c["status"] for c in editor.wire.calls()] == [status, status]
    assert [file.read_text() for file in box.project.iterdir()] == (["again\n"] if status == "completed" else [])


async def test_cancel_ends_the_command_and_keeps_the_session(box):
    box.script(call("shell", command="echo $$ > pid; exec sleep 300"), say("Still here."))
    pid = box.project / "pid"
    async with open_editor(box) as editor:
        session = await editor.new_session()
        turn = asyncio.create_task(editor.prompt(session))
        await until(lambda: pid.exists() and pid.read_text())
        assert alive(int(pid.read_text()))
        await editor.agent.cancel(session_id=session)
        assert await turn == "cancelled"
        assert [c["status"] for c in editor.wire.calls()] == ["failed"]
        await until(lambda: not alive(int(pid.read_text())))
        assert await editor.prompt(session) == "end_turn"
    assert editor.wire.text().endswith("Still here.")


async def test_plan_mode_refuses_a_write_until_it_is_left(box):
    box.script(WRITE, say("Refused."), WRITE, say("Written."))
    async with open_editor(box) as editor:
        session = await editor.new_session()
        await editor.agent.set_session_mode(session_id=session, mode_id="plan")
        assert await editor.prompt(session) == "end_turn"
        assert list(box.project.iterdir()) == []
        assert "plan mode" in box.results()[0]["text"].lower()
        await editor.agent.set_config_option(session_id=session, config_id="mode", value="yolo")
        assert await editor.prompt(session) == "end_turn"
    assert (box.project / "note.txt").read_text() == "hello\n"
    assert [c["status"] for c in editor.wire.calls()] == ["failed", "completed"]
    assert editor.wire.params("session/request_permission") == []


async def test_a_second_bridge_lists_loads_and_continues_a_session(box):
    box.script(WRITE, say("First answer."), say("Second answer."))
    async with open_editor(box) as first:
        session = await first.new_session()
        assert await first.prompt(session, "First question.") == "end_turn"
    async with open_editor(box) as second:
        listed = await second.agent.list_sessions(cwd=str(box.project))
        assert [(s.session_id, s.cwd) for s in listed.sessions] == [(session, str(box.project))]
        await second.agent.load_session(cwd=str(box.project), session_id=session, mcp_servers=[])
        loaded = max(index for index, frame in enumerate(second.wire) if "result" in frame)
        replay = Wire(second.wire[:loaded])
        assert replay.text("user_message_chunk") == "First question."
        assert replay.text() == "First answer."
        assert [(c["kind"], c["status"]) for c in replay.calls()] == [("edit", "completed")]
        assert await second.prompt(session, "Second question.") == "end_turn"
    assert Wire(second.wire[loaded:]).text().strip() == "Second answer."
    assert second.wire.params("session/request_permission") == []


async def test_a_read_sees_an_unsaved_buffer(box):
    note = box.project / "note.txt"
    note.write_text("on the disk\n")
    box.script(call("read_file", path="note.txt"), say("Read."))
    async with open_editor(box, fs={"readTextFile": True}) as editor:
        editor.buffers[str(note)] = "in the buffer\n"
        assert await editor.prompt(await editor.new_session()) == "end_turn"
    # The file has only just changed, so lev asks again in case the editor is about to reload it.
    assert {params["path"] for params in editor.wire.params("fs/read_text_file")} == {str(note)}
    (result,) = box.results()
    assert "in the buffer" in result["text"]
    assert note.read_text() == "on the disk\n"


async def test_a_choice_is_an_elicitation(box):
    def pick_second(form):
        ((name, field),) = form["properties"].items()
        choices = field.get("enum") or [choice["const"] for choice in field["oneOf"]]
        assert len(choices) == 2
        return {name: choices[1]}

    box.script(call("ask_user_choice", prompt="Which colour?", options=["crimson", "teal"]), say("Noted."))
    async with open_editor(box, elicitation={"form": {}}) as editor:
        editor.fill_form = pick_second
        session = await editor.new_session()
        assert await editor.prompt(session) == "end_turn"
    (request,) = editor.wire.params("elicitation/create")
    assert (request["sessionId"], request["message"]) == (session, "Which colour?")
    (result,) = box.results()
    assert "teal" in result["text"]
    assert "crimson" not in result["text"]
    assert editor.wire.text() == "Noted."
