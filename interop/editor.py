"""An editor made with the Python ACP SDK."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any, cast

import acp
from acp import schema
from acp.connection import StreamDirection, StreamEvent

from sandbox import TIMEOUT, Json, Sandbox, Wire


class Editor:
    """The SDK validates each message from lev, and then calls the handler for it here."""

    def __init__(self, box: Sandbox, process: asyncio.subprocess.Process) -> None:
        self.box = box
        self.wire = Wire()
        self.parsed_updates = 0
        self.buffers: dict[str, str] = {}
        self.permission = "allow_once"
        self.fill_form: Callable[[Json], Json] = lambda _: {}
        self.agent = acp.connect_to_agent(
            cast(acp.Client, self), process.stdin, process.stdout, use_unstable_protocol=True, observers=[self.observe]
        )

    def observe(self, event: StreamEvent) -> None:
        if event.direction == StreamDirection.INCOMING:
            self.wire.append(event.message)

    async def new_session(self, *servers: schema.McpServerStdio | schema.HttpMcpServer) -> str:
        session = await self.agent.new_session(cwd=str(self.box.project), mcp_servers=list(servers))
        return session.session_id

    async def prompt(self, session: str, text: str = "Go.") -> str:
        response = await self.agent.prompt(session_id=session, prompt=[schema.TextContentBlock(type="text", text=text)])
        return response.stop_reason

    async def session_update(self, **_: Any) -> None:
        self.parsed_updates += 1

    async def request_permission(
        self, options: list[schema.PermissionOption], **_: Any
    ) -> schema.RequestPermissionResponse:
        (option,) = (option for option in options if option.option_id == self.permission)
        outcome = schema.AllowedOutcome(outcome="selected", option_id=option.option_id)
        return schema.RequestPermissionResponse(outcome=outcome)

    async def read_text_file(self, path: str, **_: Any) -> schema.ReadTextFileResponse:
        if path not in self.buffers:
            raise acp.RequestError.resource_not_found(path)
        return schema.ReadTextFileResponse(content=self.buffers[path])

    async def create_elicitation(self, **_: Any) -> schema.AcceptElicitationResponse:
        form = self.wire.params("elicitation/create")[-1]["requestedSchema"]
        return schema.AcceptElicitationResponse(action="accept", content=self.fill_form(form))


@asynccontextmanager
async def open_editor(box: Sandbox, **capabilities: object) -> AsyncIterator[Editor]:
    """Starts and initializes a bridge. On leaving, the SDK must have accepted every update."""
    # The SDK's own launcher passes on some of this process's variables.
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(*box.bridge, env=box.env, cwd=box.project, stdin=pipe, stdout=pipe)
    editor = Editor(box, process)
    try:
        async with asyncio.timeout(TIMEOUT):
            offered = schema.ClientCapabilities.model_validate(capabilities)
            hello = await editor.agent.initialize(protocol_version=1, client_capabilities=offered)
            assert hello.protocol_version == 1
            yield editor
            assert process.stdin
            process.stdin.close()
            assert await process.wait() == 0
            await until(lambda: editor.parsed_updates == len(editor.wire.params("session/update")))
    finally:
        await editor.agent.close()
        if process.returncode is None:
            process.kill()
            await process.wait()


async def until(condition: Callable[[], object]) -> None:
    async with asyncio.timeout(TIMEOUT / 3):
        while not condition():
            await asyncio.sleep(0.02)
