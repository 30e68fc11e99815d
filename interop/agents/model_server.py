"""A model on loopback that speaks the four APIs that the agents use."""

import json
import ssl
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from sandbox import TIMEOUT, Json

REPLY = "Grüße from the mock."
ESCALATE = " # outside the sandbox"
# As a command, it has Claude Code start a sub-agent with this task.
SIDE_TASK = "Count the side files."
REMOTE_HOST = "model.test"
Events = list[Json]


def is_aside(request: Json) -> bool:
    """Whether it is the agent's own business, such as a title or a suggestion for the next prompt."""
    return not request.get("tools") or "[SUGGESTION MODE" in json.dumps(request.get("messages", [])[-1:])


def messages(command: str | None, number: int, request: Json) -> Events:
    block: Json = {"type": "text", "text": ""}
    delta: Json = {"type": "text_delta", "text": REPLY}
    if command:
        block = {"type": "tool_use", "id": f"toolu_{number}", "name": "Bash", "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps({"command": command})}
    if command == SIDE_TASK:
        block["name"] = "Agent"
        delta["partial_json"] = json.dumps({"description": "Count", "prompt": SIDE_TASK, "run_in_background": True})
    # A resumed conversation goes on with the model that its replies name.
    message = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": request["model"], "content": []}
    # Claude Code adds an aside to its cost in whichever turn it happens to end, so one uses no tokens.
    read, begun, written = (0, 0, 0) if is_aside(request) else (100, 1, 10)
    stop = {"stop_reason": "tool_use" if command else "end_turn"}
    return [
        {"type": "message_start", "message": message | {"usage": {"input_tokens": read, "output_tokens": begun}}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": stop, "usage": {"output_tokens": written}},
        {"type": "message_stop"},
    ]


def responses(command: str | None, number: int, _request: Json) -> Events:
    item: Json = {"type": "message", "role": "assistant", "id": f"msg_{number}", "content": []}
    events: Events = [{"type": "response.created", "response": {"id": f"r{number}"}}]
    if command:
        # Codex asks only about a command for which the model wants to leave its sandbox.
        wider = {"sandbox_permissions": "require_escalated", "justification": "It writes."}
        arguments = json.dumps({"cmd": command} | (wider if command.endswith(ESCALATE) else {}))
        item = {"type": "function_call", "call_id": f"call_{number}", "name": "exec_command", "arguments": arguments}
    else:
        events.append({"type": "response.output_item.added", "item": item})
        events.append({"type": "response.output_text.delta", "delta": REPLY})
        item = item | {"content": [{"type": "output_text", "text": REPLY}]}
    usage = {"input_tokens": 100, "output_tokens": 10, "total_tokens": 110}
    return [
        *events,
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": f"r{number}", "usage": usage}},
    ]


def gemini(command: str | None, _number: int, _request: Json) -> Events:
    part = {"functionCall": {"name": "run_shell_command", "args": {"command": command}}} if command else {"text": REPLY}
    candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
    usage = {"promptTokenCount": 100, "candidatesTokenCount": 10, "totalTokenCount": 110}
    return [{"candidates": [candidate], "usageMetadata": usage}]


def completions(command: str | None, number: int, _request: Json) -> Events:
    function = {"name": "bash", "arguments": json.dumps({"command": command})}
    call = {"index": 0, "id": f"call_{number}", "type": "function", "function": function}
    delta = {"tool_calls": [call]} if command else {"content": REPLY}
    choice = {"index": 0, "delta": delta, "finish_reason": "tool_calls" if command else "stop"}
    return [{"id": f"c{number}", "choices": [choice], "usage": {"prompt_tokens": 100, "completion_tokens": 10}}]


APIS = {"/messages": messages, "/responses": responses, ":streamGenerateContent": gemini, "/completions": completions}


class Model(ThreadingHTTPServer):
    """Has the agent run `command` once, if that is set, and otherwise says REPLY when `may_reply` is set."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.command: str | None = None
        self.refuses = False
        # For each API, by the end of its path, the Unix time until which its subscription is used up.
        self.limited_until: dict[str, int] = {}
        self.bodies: list[str] = []
        self.may_reply = threading.Event()
        self.may_reply.set()
        self.may_end_side_task = threading.Event()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def next_command(self, _request: Json) -> str | None:
        command, self.command = self.command, None
        return command

    def handle_error(self, request: Any, client_address: Any) -> None:
        # A connection from a cell breaks when its daemon ends.
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


class RemoteModel(Model):
    """A model at an HTTPS address that only its own proxy, at `proxy_url`, can reach."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.proxy_url, self.url = self.url, f"https://{REMOTE_HOST}"
        self.certificate, key = folder / "certificate.pem", folder / "key.pem"
        make = f"openssl req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN={REMOTE_HOST}"
        make += f" -addext subjectAltName=DNS:{REMOTE_HOST} -addext basicConstraints=CA:FALSE"
        subprocess.run([*make.split(), "-out", self.certificate, "-keyout", key], check=True, capture_output=True)
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.load_cert_chain(self.certificate, key)


class Handler(BaseHTTPRequestHandler):
    server: Model

    def do_CONNECT(self) -> None:
        if not isinstance(self.server, RemoteModel) or self.path != f"{REMOTE_HOST}:443":
            return self.reply(403, "text/plain", "")
        self.send_response(200)
        self.end_headers()
        with self.server.tls.wrap_socket(self.connection, server_side=True) as tunnel:
            Handler(tunnel, self.client_address, self.server)

    def do_POST(self) -> None:
        length = int(self.headers.get("content-length", 0))
        if len(sent := self.rfile.read(length)) < length:
            raise ConnectionResetError
        model, body = self.server, sent.decode()
        api = next((api for end, api in APIS.items() if self.path.split("?")[0].endswith(end)), None)
        if model.refuses:
            error = {"type": "authentication_error", "code": 401, "message": "invalid API key"}
            self.reply(401, "application/json", json.dumps({"error": error}))
        elif (reset := model.limited_until.get(self.path.split("?")[0].split("/")[-1], 0)) > time.time():
            self.refuse_until(reset)
        elif api is None:
            self.reply(404, "application/json", "{}")
        else:
            command, request = None, json.loads(body)
            if not is_aside(request):
                command = model.next_command(request)
                model.bodies.append(body)
                if SIDE_TASK in json.dumps(request.get("messages", [])[:1]):
                    model.may_end_side_task.wait(TIMEOUT)
                elif not command:
                    model.may_reply.wait(TIMEOUT)
            events = api(command, len(model.bodies), request)
            frames = (
                (f"event: {it['type']}\n" if "type" in it else "") + f"data: {json.dumps(it)}\n\n" for it in events
            )
            self.reply(200, "text/event-stream", "".join(frames))

    def refuse_until(self, reset: int) -> None:
        """Claude Code reads the limit from the headers, and Codex from the body."""
        limit = {"status": "rejected", "reset": str(reset), "representative-claim": "five_hour"}
        headers = {f"anthropic-ratelimit-unified-{name}": value for name, value in limit.items()}
        error = {"type": "usage_limit_reached", "message": "Refused.", "plan_type": "plus", "resets_at": reset}
        self.reply(429, "application/json", json.dumps({"error": error}), headers)

    def reply(self, status: int, kind: str, body: str, headers: dict[str, str] | None = None) -> None:
        self.send_response(status)
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        self.send_header("content-type", kind)
        self.send_header("content-length", str(len(body.encode())))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, format: str, *args: object) -> None:
        pass
