"""A model on loopback that streams the replies that a test gives it, in the Chat Completions format."""

import json
import queue
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from sandbox import TIMEOUT, Json


@dataclass
class Call:
    tool: str
    arguments: Json


# At an event, the reply waits until it is set.
Part = str | Call | threading.Event


class Model(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.replies: queue.Queue[list[Part]] = queue.Queue()
        self.requests: list[Json] = []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def script(self, *replies: list[Part]) -> None:
        for reply in replies:
            self.replies.put(reply)

    def results(self) -> list[str]:
        """The tool results in the last request."""
        return [message["content"] for message in self.requests[-1]["messages"] if message["role"] == "tool"]


class Handler(BaseHTTPRequestHandler):
    server: Model

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["content-length"]))
        self.server.requests.append(json.loads(body))
        if self.server.replies.empty():
            self.send_error(400, "the script has run out")
            return
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        calls = 0
        for part in self.server.replies.get():
            if isinstance(part, threading.Event):
                part.wait(TIMEOUT)
            elif isinstance(part, Call):
                function = {"name": part.tool, "arguments": json.dumps(part.arguments)}
                call = {"index": calls, "id": f"call_{len(self.server.requests)}_{calls}", "function": function}
                self.send_choice({"delta": {"tool_calls": [call]}})
                calls += 1
            else:
                self.send_choice({"delta": {"content": part}})
        usage = {"prompt_tokens": len(body) // 4, "completion_tokens": 50}
        self.send_choice({"delta": {}, "finish_reason": "tool_calls" if calls else "stop"}, usage=usage)
        self.wfile.write(b"data: [DONE]\n\n")

    def send_choice(self, choice: Json, **fields: Json) -> None:
        self.wfile.write(f"data: {json.dumps({'choices': [choice], **fields})}\n\n".encode())

    def log_message(self, format: str, *args: object) -> None:
        pass
