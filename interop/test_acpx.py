"""acpx as the client."""

import json
import shlex

from sandbox import NODE, NODE_BIN, Wire, call, say

PERMISSION_DENIED = 5


def acpx(box, policy, status=0):
    """Runs one turn, and returns both directions of the wire."""
    options = ["--agent", shlex.join(box.bridge), "--cwd", str(box.project), "--format", "json", "--timeout", "45"]
    done = box.run(NODE, str(NODE_BIN / "acpx"), *options, policy, "exec", "Go.")
    assert done.returncode == status, done.stdout + done.stderr
    return Wire(map(json.loads, done.stdout.splitlines()))


def test_a_reply(box):
    box.script(say("Grüße from lev."))
    wire = acpx(box, "--approve-all")
    assert wire.text() == "Grüße from lev."
    assert wire.stop_reasons() == ["end_turn"]
    assert not [frame for frame in wire if "error" in frame]


def test_an_approved_write_goes_through_the_client(box):
    box.script(call("write_file", path="note.txt", content="hello\n"), say("Written."))
    wire = acpx(box, "--approve-all")
    note = box.project / "note.txt"
    methods = [frame.get("method") for frame in wire]
    assert methods.index("session/request_permission") < methods.index("fs/write_text_file")
    (write,) = wire.params("fs/write_text_file")
    assert (write["path"], write["content"]) == (str(note), "hello\n")
    # A refusal here, followed by lev writing to the disk itself, must not pass.
    sent = methods.index("fs/write_text_file")
    assert "result" in next(f for f in wire[sent:] if "method" not in f and f["id"] == wire[sent]["id"])
    assert note.read_text() == "hello\n"
    assert [(c["kind"], c["status"]) for c in wire.calls()] == [("edit", "completed")]
    assert wire.stop_reasons() == ["end_turn"]


def test_a_denied_write_leaves_no_file(box):
    box.script(call("write_file", path="note.txt", content="hello\n"), say("Refused."))
    wire = acpx(box, "--deny-all", status=PERMISSION_DENIED)
    assert len(wire.params("session/request_permission")) == 1
    assert wire.params("fs/write_text_file") == []
    assert list(box.project.iterdir()) == []
    assert [c["status"] for c in wire.calls()] == ["failed"]
    assert wire.stop_reasons() == ["end_turn"]
