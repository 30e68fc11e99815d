import asyncio
import inspect
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pytest

from sandbox import Sandbox


@pytest.fixture
def box() -> Iterator[Sandbox]:
    # Not `tmp_path`, which is too long to hold a Unix socket on some systems.
    with tempfile.TemporaryDirectory(prefix="lev-") as root:
        sandbox = Sandbox(Path(root).resolve())
        yield sandbox
        sandbox.lev("daemon", "stop")


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem: pytest.Function) -> bool | None:
    """Runs each `async def` test in an event loop of its own."""
    test = pyfuncitem.obj
    if not inspect.iscoroutinefunction(test):
        return None
    asyncio.run(test(**{name: pyfuncitem.funcargs[name] for name in inspect.signature(test).parameters}))
    return True
