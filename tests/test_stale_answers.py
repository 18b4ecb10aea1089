"""An edit to what a function or a tool rests on is never answered from before the edit."""

import os
import sys

import httpx
import pytest

import harness
from harness.scripted import Raw, ScriptedServer
from harness.services.fingerprint import fingerprint_in_file
from tests.support import suite_of

SUITE = """
    from harness import Suite
    from rules import price

    suite = Suite("s", cases=[{"id": 1}])

    @suite.case
    async def case(ctx, case):
        ctx.score("price", await ctx.call(price))
"""
PRICE = "SELECT value FROM scores WHERE run_id = (SELECT arg_max(run_id, started_at) FROM runs)"

# Each gives 10 through one kind of code or state.
RULES = {
    "instance": "class E:\n def __init__(s, r): s.r = r\nengine = E(10)\ndef price(): return engine.r",
    "dataclass": "import dataclasses\n@dataclasses.dataclass\nclass E:\n r: int\n def p(s): return 10 * s.r\n"
    "engine = E(1)\ndef price(): return engine.p()",
    "model": "import pydantic\nclass E(pydantic.BaseModel):\n r: int\n def p(s): return 10 * s.r\n"
    "engine = E(r=1)\ndef price(): return engine.p()",
    "base class": "class B:\n def p(s): return 10\nclass E(B): pass\ndef price(): return E().p()",
    "property": "R = 10\nclass E:\n @property\n def p(s): return R\ndef price(): return E().p",
    "classmethod": "R = 10\nclass E:\n @classmethod\n def p(c): return R\ndef price(): return E.p()",
    "dunder": "R = 10\nclass E:\n def __call__(s): return R\ndef price(): return E()()",
    "enum": "import enum\nR = 10\nclass E(enum.Enum):\n A = R\ndef price(): return E.A.value",
    "closure": "def make(r):\n def get(): return r\n return get\nget = make(10)\ndef price(): return get()",
    "partial": "import functools\nget = functools.partial(max, 10)\ndef price(): return get(0)",
    "cached": "import functools\nR = 10\n@functools.cache\ndef get(): return R\ndef price(): return get()",
    "array": "import array\nT = array.array('i', [10])\ndef price(): return T[0]",
    "tuple keys": "T = {('a', 1): 10}\ndef price(): return T['a', 1]",
    "filled table": "T = {}\nT['a'] = 10\ndef price(): return T['a']",
    "grown list": "T = []\nT.append(10)\ndef price(): return T[0]",
    "set twice": "R = 10\nR = R * 1\ndef price(): return R",
    "under a condition": "try:\n R = 10\nexcept KeyError:\n R = 0\ndef price(): return R",
    "global": "R = 10\ndef price():\n global R\n R += 0\n return R",
    "logger and lock": "import logging, threading\nlog, lock = logging.getLogger('r'), threading.Lock()\n"
    "def price():\n import math\n with lock: log.debug('x')\n return math.floor(10)",
}


def with_backend(options):
    backend = f'from harness import Backend; price = Backend("p", "rules.py:price", {options})'
    return SUITE.replace("from rules import price", backend).replace("ctx.call(price)", "price.ask(ctx, {})")


@pytest.mark.parametrize("kind", RULES)
def test_a_replay_diverges_once_a_functions_source_is_edited(project, kind):
    project.write("s.py", SUITE)
    project.write("rules.py", RULES[kind])
    harness.record("s.py")
    project.edit("rules.py", "def price", "def unrelated(): pass\n\n# No change.\ndef   price")
    assert harness.replay("s.py").reproduced
    project.edit("rules.py", "10", "20")
    assert "source of the function 'price' has changed" in project.harness("replay", "s.py", expect=4).stdout
    assert harness.record("s.py", reuse=True).calls == {"live": 1}
    assert project.value(PRICE) == 20


@pytest.mark.parametrize(
    "rules",
    [
        "def logged(f):\n def wrapper(): return f()\n return wrapper\n@logged\ndef price(): return 10",
        "def make():\n def rate(): return 10\n return lambda: rate()\nprice = make()",
        "class B:\n def p(s): return s.rate()\nclass E(B):\n def rate(s): return 10\nprice = E().p",
    ],
    ids=["bare decorator", "closure", "subclass"],
)
def test_a_replay_diverges_once_the_code_behind_a_function_is_edited(project, rules):
    project.write("s.py", SUITE)
    project.write("rules.py", rules)
    harness.record("s.py")
    assert harness.replay("s.py").reproduced
    project.edit("rules.py", "10", "20")
    assert harness.replay("s.py").status == "diverged"


def test_a_variable_that_only_shares_its_name_with_a_functions_own_is_no_part_of_it(project):
    project.write("s.py", SUITE)
    project.write("rules.py", "ROWS = [n for n in range(5)]\nfor r in [5]: pass\ndef price(n=1):\n r = n\n return r")
    harness.record("s.py")
    project.edit("rules.py", "5", "6")
    assert harness.replay("s.py").reproduced


def test_a_replay_diverges_once_a_service_declares_another_version(project):
    project.write("s.py", SUITE)
    project.write("rules.py", "from harness import Function\nprice = Function('p', int, version='one')")
    harness.record("s.py")
    project.edit("rules.py", "one", "two")
    assert "recorded at version 'one', and is now at 'two'" in project.harness("replay", "s.py", expect=4).stdout


def test_the_cassette_does_not_stand_in_for_an_edited_function_in_an_outage(project):
    project.write("s.py", SUITE)
    project.write("rules.py", "def price(): return 10")
    harness.record("s.py")
    project.write("rules.py", "def price(): raise ConnectionError")
    assert harness.record("s.py", on_outage="replay").status == "blocked"


def test_a_functions_fingerprint_is_the_same_on_every_python(project):
    source = 'R = {"a": 1}\nasync def price(n: int = 0, *more):\n  """Says."""\n  return f"{R!r:>{n}}" + u"x"'
    assert fingerprint_in_file(project.write("rules.py", source), "price") == "source:79d872652beb"


def test_a_backend_diverges_where_its_file_has_changed_and_replays_where_it_is_absent(project):
    project.write("s.py", with_backend(""))
    rules = project.write("rules.py", "def price(): return 10")
    project.harness("record", "s.py")
    project.edit("rules.py", "10", "20")
    assert "source of the function 'p' has changed" in project.harness("replay", "s.py", expect=4).stdout
    rules.unlink()
    project.harness("replay", "s.py")


@pytest.mark.parametrize("file", ["s.py", "pyproject.toml"])
def test_a_replay_diverges_once_the_project_names_another_model(project, server, file):
    endpoints = "[Endpoint('default', model='small')]" if file == "s.py" else "[]"
    suite = SUITE.replace("from rules import price", "from harness import Endpoint")
    suite = suite.replace("}])", f"}}], endpoints={endpoints})")
    project.write("s.py", suite.replace("await ctx.call(price)", "len((await ctx.chat('a')).text)"))
    project.write("pyproject.toml", "[tool.harness]\n" + ("model = 'small'" if file != "s.py" else ""))
    project.harness("record", "s.py")
    project.harness("replay", "s.py")
    project.edit(file, "small", "large")
    said = project.harness("replay", "s.py", expect=4).stdout
    assert "recorded with the model 'small', but the project now names 'large'" in said
    project.harness("record", "s.py", "--model", "chosen-for-once")
    project.harness("replay", "s.py")
    project.harness("demo")


@pytest.mark.parametrize(
    ("declared", "call"),
    [
        ("Function('p', lambda: int(open('r').read()), {})", "await ctx.call(price)"),
        ("Tool('p', [sys.executable, '-c', 'print(open(\"r\").read())'], cwd=HERE, {})", "await ctx.exec(price)"),
        ("Endpoint('p', base_url=os.environ['HARNESS_BASE_URL'], {})", "await ctx.http('GET', 'r', endpoint=price)"),
    ],
)
def test_reuse_serves_only_a_service_that_declares_a_version(project, server, declared, call):
    def write(version):
        imports = "import os, pathlib, sys; from harness import *; HERE = pathlib.Path.cwd()"
        suite = SUITE.replace("from rules import price", f"{imports}; price = {declared.format(version)}")
        read = {"F": "{}", "T": "int(({}).stdout)", "E": "int(({}).text)"}[declared[0]]
        project.write("s.py", suite.replace("await ctx.call(price)", read.format(call)))

    server.script = lambda asked: Raw(200, project.read("r"))
    for version, rate, served in (("", 10, 10), ("", 20, 20), ("version='1'", 30, 30), ("version='1'", 40, 30)):
        write(version)
        project.write("r", str(rate))
        harness.record("s.py", reuse=True)
        assert project.value(PRICE) == served
    write("version='2'")
    harness.record("s.py", reuse=True)
    assert project.value(PRICE) == 40


@pytest.mark.parametrize(("rate", "live_calls"), [("10", 1), ("20", 2)])
def test_resume_repeats_a_lambda_only_if_it_was_edited(project, server, rate, live_calls):
    project.write("s.py", SUITE.replace("(price)", "(lambda: 10)") + '        await ctx.chat("hi")\n')
    project.write("rules.py", "price = None")
    server.script = lambda asked: Raw(502, "")
    project.harness("record", "s.py", expect=3)
    server.script = lambda asked: "hello"
    project.edit("s.py", "10", rate)
    assert project.run("resume")["live_calls"] == live_calls
    assert project.value(PRICE) == int(rate)
    project.harness("replay", "s.py")


def test_two_hosts_that_are_asked_the_same_thing_never_swap_answers(project):
    with ScriptedServer(lambda _: Raw(200, "eu")) as eu, ScriptedServer(lambda _: Raw(200, "us")) as us:
        hosts = [("eu", eu.url), ("us", us.url)]
        suite = harness.Suite("s", cases=[{"id": 1}])

        @suite.case
        async def case(ctx, _):
            with ctx.capture():
                for region, url in hosts:
                    ctx.verdict(region, expected=region, actual=httpx.get(f"{url}/region").text)

        assert harness.record(suite).status == "passed"
    hosts.reverse()
    assert harness.replay(suite).status == "passed"


def test_two_model_servers_that_are_asked_the_same_thing_never_swap_answers(project):
    with ScriptedServer(lambda _: "eu") as eu, ScriptedServer(lambda _: "us") as us:
        hosts = [("eu", eu.url), ("us", us.url)]

        async def case(ctx, _):
            with ctx.capture():
                for region, url in hosts:
                    reply = httpx.post(f"{url}/chat/completions", json={"model": "m", "messages": []}).json()
                    ctx.verdict(region, expected=region, actual=reply["choices"][0]["message"]["content"])

        assert harness.record(suite_of(case)).status == "passed"
    hosts.reverse()
    assert harness.replay(suite_of(case)).status == "passed"


@pytest.mark.parametrize("carry_on", ["reuse", "resume"])
def test_a_recorded_login_is_made_again_for_the_live_calls_that_follow(project, server, carry_on):
    tokens, pages, down = [], ["a"], []
    shop = harness.Endpoint("shop", base_url=server.url, version="1")

    def answer(asked):
        if asked.path.endswith("login"):
            tokens.append(f"{os.urandom(12).hex()}7")
            return Raw(200, {"access_token": tokens[-1]})
        return Raw(502 if down else 200 if asked.headers["authorization"] == f"Bearer {tokens[-1]}" else 401)

    async def case(ctx, _):
        token = (await ctx.http("POST", "login", endpoint=shop)).json()["access_token"]
        for page in pages:
            got = await ctx.http("GET", page, endpoint=shop, headers={"authorization": f"Bearer {token}"})
            ctx.verdict(page, expected=200, actual=got.status_code)

    server.script, suite = answer, suite_of(case)
    down += ["the shop"] if carry_on == "resume" else []
    harness.record(suite)
    down.clear()
    pages.append("b")
    assert (
        harness.resume(suite=suite) if carry_on == "resume" else harness.record(suite, reuse=True)
    ).status == "passed"


@pytest.mark.parametrize("version", [None, "1"])
def test_reuse_logs_in_again_before_a_live_call(project, server, version):
    sessions, pages = [], ["a"]

    def shop(asked):
        if asked.path.endswith("login"):
            sessions.append(f"sid={os.urandom(12).hex()}")
            return Raw(200, "", {"set-cookie": sessions[-1]})
        return Raw(200 if asked.headers.get("cookie") == sessions[-1] else 401, "")

    server.script = shop
    suite = harness.Suite("s", cases=[{"id": 1}], endpoints=[harness.Endpoint("default", version=version)])

    @suite.case
    async def case(ctx, _):
        with ctx.capture(), httpx.Client(base_url=server.url) as client:
            client.post("login")
            for page in pages:
                ctx.verdict(page, expected=200, actual=client.get(page).status_code)

    assert harness.record(suite).status == "passed"
    pages.append("b")
    assert harness.record(suite, reuse=True).status == "passed"
    assert harness.replay(suite).reproduced


@pytest.mark.parametrize(
    ("rules", "file", "text"),
    [
        ("def price():\n import rates\n return rates.R", "rates.py", "R = 10"),
        ("import shop.rates\ndef price(): return shop.rates.R", "shop/rates.py", "R = 10"),
        ("import pathlib\nF = pathlib.Path('r.txt')\ndef price(): return int(F.read_text())", "r.txt", "10"),
    ],
)
def test_reuse_sees_an_edit_to_another_file(project, rules, file, text):
    project.write("s.py", SUITE)
    project.write("rules.py", rules)
    project.write(file, text)
    harness.record("s.py")
    project.edit(file, "10", "20")
    harness.record("s.py", reuse=True)
    assert project.value(PRICE) == 20


def test_reuse_sees_an_edit_in_a_notebook(project, monkeypatch):
    monkeypatch.setitem(sys.modules, "cells", type(sys)("cells"))
    for rate in (10, 20):
        exec(f"def price(): return {rate}", vars(sys.modules["cells"]))
        suite = harness.Suite("s", cases=[{"id": 1}])

        @suite.case
        async def case(ctx, case):
            ctx.score("price", await ctx.call(sys.modules["cells"].price))

        harness.record(suite, reuse=True)
        assert project.value(PRICE) == rate


def test_each_project_gets_its_own_module_of_a_name(project):
    for folder, rate in (("a", 10), ("b", 20)):
        project.write(f"{folder}/s.py", SUITE)
        project.write(f"{folder}/rules.py", f"def price(): return {rate}")
    for folder, rate in (("a", 10), ("b", 20), ("a", 10)):
        harness.record(f"{folder}/s.py")
        assert project.value(PRICE) == rate


def test_a_suite_in_a_subfolder_imports_from_the_working_folder(project):
    project.write("evals/s.py", SUITE)
    project.write("rules.py", "def price(): return 10")
    project.harness("record", "evals/s.py")
    assert project.value(PRICE) == 10


@pytest.mark.parametrize(
    "call",
    [
        "await ctx.call(read, HERE / 'data')",
        "(await ctx.exec(sys.executable, ['-c', 'import sys; print(open(sys.argv[1] + \"/r\").read())', "
        "HERE / 'data'])).stdout",
    ],
)
def test_a_call_that_is_given_a_folder_runs_again_and_replays_after_a_move(project, monkeypatch, call):
    project.write("old/data/r", "10")
    project.write(
        "old/s.py",
        f"""
        import pathlib, sys
        from harness import Suite

        HERE = pathlib.Path(__file__).parent
        suite = Suite("s", cases=[{{"id": 1}}])

        def read(folder):
            return (folder / "r").read_text()

        @suite.case
        async def case(ctx, case):
            ctx.score("price", int({call}))
        """,
    )
    monkeypatch.chdir("old")
    harness.record("s.py")
    project.write("old/data/r", "20")
    harness.record("s.py", reuse=True)
    assert project.value(PRICE) == 20
    monkeypatch.chdir((project.folder / "old").rename(project.folder / "new"))
    monkeypatch.setattr(sys, "executable", "/elsewhere/python3.99")
    assert harness.replay("s.py").reproduced


def test_two_functions_of_one_name_never_take_each_others_answers(project):
    project.write("a.py", "def price(): return 10")
    project.write("b.py", "def price(): return 20")
    suite = SUITE.replace("from rules import price", "import a, b").replace(
        'ctx.score("price", await ctx.call(price))',
        'ctx.verdict("v", expected=30, actual=sum([await ctx.call(m.price) for m in (a, b)]))',
    )
    project.write("s.py", suite)
    project.harness("record", "s.py")
    project.edit("s.py", "(a, b)", "(b, a)")
    project.harness("record", "s.py", "--reuse")


@pytest.mark.parametrize(("rate", "live_calls"), [("10", 1), ("20", 2)])
def test_resume_repeats_a_bound_method_only_if_its_code_was_edited(project, server, rate, live_calls):
    project.write("s.py", SUITE + '        await ctx.chat("hi")\n')
    project.write("rules.py", "class E:\n def p(s): return 10\nprice = E().p")
    server.script = lambda asked: Raw(502, "")
    project.harness("record", "s.py", expect=3)
    server.script = lambda asked: "hello"
    project.edit("rules.py", "10", rate)
    assert project.run("resume")["live_calls"] == live_calls
    assert project.value(PRICE) == int(rate)


def test_a_leftover_shard_does_not_bring_back_older_answers(project, server):
    project.write("s.py", SUITE.replace("await ctx.call(price)", 'int((await ctx.chat("price")).text)'))
    project.write("rules.py", "price = None")
    server.script = lambda asked: "10"
    project.harness("record", "s.py", "--shard", "1/1")
    server.script = lambda asked: "20"
    project.harness("record", "s.py")
    assert project.run("record", "s.py", "--shard", "1/1", "--reuse")["live_calls"] == 0
    assert project.value(PRICE) == 20


def test_shards_of_some_cases_do_not_replace_a_whole_cassette(project):
    project.write("s.py", SUITE.replace('{"id": 1}', '{"id": 1}, {"id": 2}'))
    project.write("rules.py", "def price(): return 10")
    project.harness("record", "s.py")
    project.harness("record", "s.py", "--shard", "1/1", "--only", "1")
    assert "would drop the other cases" in project.harness("merge", "cassettes/s.shard-1-of-1.json", expect=2).stderr
    assert project.run("replay", "s.py")["cases"] == 2


def test_reuse_does_not_answer_for_a_function_that_no_longer_loads(project):
    project.write("s.py", with_backend("version='1'"))
    project.write("rules.py", "def price(): return 10")
    project.harness("record", "s.py")
    assert project.run("record", "s.py", "--reuse")["live_calls"] == 0
    project.edit("rules.py", "10", "(20")
    assert "Cannot load rules.py" in project.harness("record", "s.py", "--reuse", expect=2).stdout


def test_a_shard_can_be_merged_after_one_of_its_cases_is_recorded_again(project):
    project.write("s.py", SUITE.replace('{"id": 1}', '{"id": 1}, {"id": 2}'))
    project.write("rules.py", "from harness import Function\nprice = Function('p', int, version=1)")
    project.harness("record", "s.py", "--shard", "1/1")
    project.harness("record", "s.py", "--only", "1", "--cassette", "cassettes/s.shard-1-of-1.json")
    project.harness("merge", "cassettes/s.shard-1-of-1.json")
    assert project.run("replay", "s.py")["cases"] == 2
