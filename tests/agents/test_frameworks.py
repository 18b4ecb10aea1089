"""Agents on real frameworks, unchanged, whose prompt holds the date and whose tool reads the clock and draws an id."""

import os
import re
import shutil
from pathlib import Path

import pytest

from harness.scripted import Said
from tests.interop.test_sdk import TEMPLATE_WITH_TOOLS
from tests.llama import LlamaServer

FRAMEWORKS = ["langgraph", "pydantic_ai", "openai_agents", "anthropic"]
SUITE = """
    import os, time, time_machine
    time_machine.travel(time.time() + float(os.environ.get("DAYS_LATER", 0)) * 86400).start()

    import desk, on_{framework} as app
    from harness import Suite

    suite = Suite("desk", cases=[{{"id": 1}}])

    @suite.case
    async def case(ctx, case):
        with ctx.capture():
            said = await app.answer()
        ctx.artifact("said.txt", said)
        ctx.verdict("opened one", expected=1, actual=len(desk.tickets))
        if {is_scripted}:
            ctx.verdict("quoted it", expected=f"Your ticket is {{desk.tickets[0]}}.", actual=said)
"""
LATER = {"DAYS_LATER": "31.4", "TZ": "Asia/Seoul"}


@pytest.fixture(autouse=True)
def apps(project, monkeypatch):
    shutil.copytree(Path(__file__).with_name("apps"), project.folder, dirs_exist_ok=True)
    for name in [name for name in os.environ if name.startswith(("LANGSMITH_", "LANGCHAIN_", "LOGFIRE_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")


def help_desk(asked):
    if ticket := re.search(r"[0-9a-f-]{36}", asked.prompt):
        return f"Your ticket is {ticket[0]}."
    function = {"name": "open_ticket", "arguments": '{"topic": "printer"}'}
    call = {"id": f"call_{os.urandom(8).hex()}", "type": "function", "function": function}
    return Said({"content": None, "tool_calls": [call]}, "tool_calls")


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_an_agent_replays_a_month_later_and_a_changed_tool_result_is_named(project, server, monkeypatch, framework):
    server.script = help_desk
    monkeypatch.setenv("DESK_URL", server.url.removesuffix("/v1"))
    project.write("s.py", SUITE.format(framework=framework, is_scripted=True))
    assert "2 live" in project.spawn("record", "s.py").stdout
    said = project.spawn("replay", "s.py", env=LATER).stdout
    assert "renamed: 2 times, 1 UUID" in said and ", as recorded" in said
    assert len(server.asked) == 2
    project.edit("desk.py", '"topic": topic', '"subject": topic')
    assert "subject" in project.spawn("replay", "s.py", env=LATER, expect=4).stdout
    project.spawn("record", "s.py")
    causes = project.harness("diff", "latest~2", "latest", "--table", "causes", "--format", "json").json
    assert [row["cause"] for row in causes] == ["tool result changed"]


def test_an_agent_on_the_real_llama_server_replays_a_month_later(project, monkeypatch):
    project.write("s.py", SUITE.format(framework="anthropic", is_scripted=False))
    with LlamaServer("--jinja", "--chat-template", TEMPLATE_WITH_TOOLS) as llama:
        monkeypatch.setenv("DESK_URL", llama.url)
        project.spawn("record", "s.py", "--timeout", "280")
    said = project.spawn("replay", "s.py", env=LATER).stdout
    assert "renamed: 2 times, 1 UUID" in said and ", as recorded" in said


def test_the_demo_replays_its_agent_on_any_day(project, move_the_clock):
    move_the_clock(400)
    said = project.harness("demo", "agent").stdout
    assert "renamed: 2 times, 1 UUID" in said and "scripted answers, not a model" in said
    assert said.endswith("The recordings reproduce.\n")


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_recorded_tool_does_not_run_again_under_any_framework(project, server, monkeypatch, framework):
    server.script = help_desk
    monkeypatch.setenv("DESK_URL", server.url.removesuffix("/v1"))
    project.write("s.py", SUITE.format(framework=framework, is_scripted=False))
    project.edit(
        "s.py", 'ctx.verdict("opened one", expected=1, actual=len(desk.tickets))', "print('ran', len(desk.tickets))"
    )
    project.edit("desk.py", "def open_ticket", "import harness\n@harness.recorded\ndef open_ticket")
    assert "ran 1" in project.spawn("record", "s.py").stderr
    replayed = project.spawn("replay", "s.py", env=LATER)
    assert "ran 0" in replayed.stderr and ", as recorded" in replayed.stdout
