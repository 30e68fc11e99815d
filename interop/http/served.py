"""A `lev serve` of a test's own, and the clients' programs."""

import json
import select
import subprocess
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from sandbox import HERE, TIMEOUT, Json, Sandbox, call

PEERS = HERE.parent / "target/interop/http"
TOKEN = "made-up-token-for-a-test"
WRITE = call("write_file", path="note.txt", content="hello\n")


@dataclass
class Served:
    box: Sandbox
    url: str

    def get(self, path: str) -> Json:
        request = urllib.request.Request(self.url + path, headers={"Authorization": f"Bearer {TOKEN}"})
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=TIMEOUT) as response:
            body: Json = json.load(response)
            return body

    def program(self, name: str, *arguments: str) -> subprocess.CompletedProcess[str]:
        return self.box.run(str(PEERS / "venv/bin" / name), *arguments)

    def note(self) -> str | None:
        note = self.box.project / "note.txt"
        return note.read_text() if note.exists() else None


@contextmanager
def serving(box: Sandbox, *replies: Json) -> Iterator[Served]:
    box.script(*replies)
    command = [box.binary, "serve", "--port", "0", "-m", f"replay/{box.recording}"]
    env = {**box.env, "LEV_API_TOKEN": TOKEN}
    with subprocess.Popen(command, env=env, cwd=box.project, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            assert select.select([server.stdout], [], [], TIMEOUT)[0], "the server did not start"
            yield Served(box, server.stdout.readline().split()[-1])
        finally:
            server.terminate()
