"""The real agents with a goal, at a usage limit, and handing over to each other."""

import json
import time
from collections.abc import Iterator

import pytest
from hosting import Host, hosting, write
from model_server import REPLY, Model

from sandbox import Sandbox, until

API_OF = {"claude": "messages", "claude-acp": "messages", "codex": "responses", "codex-acp": "responses"}


@pytest.fixture
def host(box: Sandbox) -> Iterator[Host]:
    with hosting(box, Model()) as host:
        # Claude Code has usage limits only with a subscription.
        box.env["CLAUDE_CODE_OAUTH_TOKEN"] = box.env.pop("ANTHROPIC_API_KEY")
        box.env["TZ"] = "Asia/Tokyo"
        yield host


@pytest.mark.parametrize("agent", API_OF)
def test_a_failed_check_goes_back_into_the_conversation_as_plain_text(host: Host, agent: str) -> None:
    write(host.box.project / "private.txt", "not for the model")
    write(host.box.project / "check", "test -e again && exit; touch again; echo it broke at @private.txt; exit 1")
    host.start(agent, "--until", "sh check")
    host.completes()
    last = host.model.bodies[-1]
    assert "--first words" in last
    assert "it broke at" in last
    assert "not for the model" not in last


@pytest.mark.parametrize("days", [0, 3])
@pytest.mark.parametrize("agent", API_OF)
def test_a_usage_limit_parks_the_run_until_its_reset(host: Host, agent: str, days: int) -> None:
    reset = host.model.limited_until[API_OF[agent]] = int(time.time()) + 600 + days * 86400
    run = host.start(agent)
    waiting = host.event("status_changed", status="paused")["waiting_on"]
    assert waiting["reason"] == "usage_limit"
    assert 0 <= waiting["until_ms"] / 1000 - reset <= 60, host.events("notice")
    assert host.processes() == []

    host.model.limited_until.clear()
    host.lev("daemon", "restart")
    host.lev("resume", run)
    host.completes()
    # Once from the agent's own conversation, and once from lev's reminder.
    assert host.model.bodies[-1].count("--first words") >= 2


@pytest.mark.parametrize("is_confined", [False, True])
def test_codex_takes_over_from_claude_code(host: Host, is_confined: bool) -> None:
    sandbox = ["--sandbox", "--allow-host", host.model.url.split("//")[1]] if is_confined else ["--allow", "shell"]
    # The first check waits until Claude Code, which has worked by then, is at its limit. The second one passes.
    check = "test -e checking && exit; touch checking; until test -e limited; do sleep 0.05; done; exit 1"
    run = host.start("claude,codex", "--until", check, *sandbox, command="touch half.txt")
    until("the check", (host.box.project / "checking").exists)
    host.model.limited_until["messages"] = int(time.time()) + 3600
    write(host.box.project / "limited", "")
    host.completes()

    told = json.dumps(json.loads(host.model.bodies[-1])["input"], ensure_ascii=False)
    for words in ["--first words", "touch half.txt", f"claude said: {REPLY}", "failed in round 1"]:
        assert words in told
    assert host.events("model_chosen")[-1]["model"] == "codex/default"
    assert host.lev("result", run).strip().endswith(REPLY)
