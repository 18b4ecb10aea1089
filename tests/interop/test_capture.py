"""Code that cannot be handed a client."""

import gzip
import itertools
import json
import random
import time

import httpx
import pytest

from harness.scripted import Raw
from tests.interop.stories import everything_stored, line_of, messages, record_and_replay, write_suite

LIBRARIES = """
    import http.client, urllib.request
    import aiohttp, httpx, httpx2, openai, requests, urllib3

    session = requests.Session()
    sdk = openai.OpenAI(base_url=URL + "/v1", api_key="canary-123456")
    async_sdk = openai.AsyncOpenAI(base_url=URL + "/v1", api_key="canary-123456")
    KEY = {"Authorization": "Bearer canary-123456", "Content-Type": "application/json"}

    async def with_aiohttp(path, body):
        async with aiohttp.ClientSession(URL, headers=KEY) as own, own.post(path, json=body) as response:
            return await response.json()

    async def with_httpx(path, body):
        async with httpx.AsyncClient(verify=False) as own:
            return (await own.post(URL + path, json=body, headers=KEY)).json()

    def with_http_client(path, body):
        connection = http.client.HTTPConnection(URL.removeprefix("http://"))
        connection.request("POST", path, json.dumps(body), KEY)
        return json.load(connection.getresponse())

    def ask(text):
        return dict(model="m", messages=[{"role": "user", "content": text}])
"""
POSTS = [
    "requests.post(URL + path, json=body, headers=KEY).json()",
    "session.post(URL + path, json=body, headers=KEY).json()",
    "(await asyncio.to_thread(requests.post, URL + path, json=body, headers=KEY)).json()",
    "urllib3.request('POST', URL + path, json=body, headers=KEY).json()",
    "json.load(urllib.request.urlopen(urllib.request.Request(URL + path, json.dumps(body).encode(), KEY)))",
    "with_http_client(path, body)",
    "httpx.post(URL + path, json=body, headers=KEY, verify=False).json()",
    "httpx2.post(URL + path, json=body, headers=KEY, verify=False).json()",
    "await with_httpx(path, body)",
    "await with_aiohttp(path, body)",
]


def shop(asked):
    """A model, and a service that answers compressed."""
    if asked.path.endswith("/chat/completions"):
        return asked.prompt.upper()
    content = gzip.compress(json.dumps({"got": asked.body}, ensure_ascii=False).encode())
    return Raw(200, content, {"content-encoding": "gzip", "content-type": "application/json"})


@pytest.fixture(autouse=True)
def no_endpoint(server, monkeypatch):
    """Captured code brings its own address and key."""
    monkeypatch.delenv("HARNESS_BASE_URL")
    server.script = shop


@pytest.mark.parametrize("post", POSTS)
def test_each_library_is_recorded_once_and_replayed(project, server, post):
    body = f"""
        with ctx.capture(), ctx.step("old"):
            path, body = "/price", {{"item": "차 " + case["id"]}}
            ctx.verdict("service", expected={{"got": body}}, actual={post})
            path, body = "/v1/chat/completions", ask("say " + case["id"])
            reply = {post}
        ctx.verdict("model", expected="SAY " + case["id"].upper(), actual=reply["choices"][0]["message"]["content"])
    """
    write_suite(project, body, above=LIBRARIES, cases=3)
    calls = record_and_replay(project, server)
    expected = [(f"c{n}", "old", *rest) for n in range(3) for rest in (("http", None), ("chat", 2))]
    assert [(call["case_id"], call["step"], call["kind"], call["prompt_tokens"]) for call in calls] == expected
    assert [asked.headers["authorization"] for asked in server.asked] == ["Bearer canary-123456"] * 6
    assert json.loads(calls[0]["response"]) == {"got": {"item": "차 c0"}}
    stored = everything_stored(project)
    assert (
        "canary" not in stored and "gzip" not in stored and "127.0.0.1" not in project.read("cassettes/existing.json")
    )
    assert "scripted" in project.value("SELECT answered_by FROM runs WHERE mode = 'replay'")


def test_no_call_is_credited_to_another_case_whatever_runs_beside_it(project, server):
    def slow_and_never_the_same(asked, numbers=itertools.count(), draw=random.Random(0)):  # noqa: B008
        time.sleep(draw.random() / 100)
        return f"{asked.prompt} {next(numbers)}"

    server.script = slow_and_never_the_same
    body = """
        def blocking(_=None):
            time.sleep(random.random() / 200)
            return sdk.chat.completions.create(**ask(case["id"])).choices[0].message.content

        async def streamed():
            await asyncio.sleep(random.random() / 200)
            stream = await async_sdk.chat.completions.create(**ask(case["id"]), stream=True)
            return "".join([chunk.choices[0].delta.content or "" async for chunk in stream])

        with ctx.capture():
            loop = asyncio.get_running_loop()
            said = await asyncio.gather(
                streamed(), streamed(), asyncio.to_thread(blocking), loop.run_in_executor(None, blocking)
            )
            said += [blocking(), *shared_pool.map(blocking, range(3))]
        ctx.artifact("in order", said)
        ctx.verdict("mine", expected=[case["id"]] * 8, actual=[text.split()[0] for text in said])
    """
    above = LIBRARIES + "\n    import random, time\n    shared_pool = ThreadPoolExecutor(3)"
    write_suite(project, body, above=above, cases=16)
    calls = record_and_replay(project, server, "--concurrency", "16")
    assert len(calls) == len(server.asked) == 128
    assert all(json.loads(call["request"])["messages"][0]["content"] == call["case_id"] for call in calls)
    project.run("replay", "existing.py", "--concurrency", "1")


def test_a_call_from_a_thread_of_no_case_is_an_error_and_is_not_sent(project, server):
    body = """
        def work():
            try:
                requests.get(URL + "/price")
            except Exception:
                pass

        with ctx.capture():
            thread = threading.Thread(target=work)
            thread.start()
            thread.join()
    """
    write_suite(project, body, above=LIBRARIES)
    project.run("record", "existing.py", expect=2)
    assert messages(project)[0].startswith(f"{line_of(project, '/price')}: a call came from a thread")
    assert not server.asked


def test_our_own_calls_and_what_is_not_the_network_are_not_captured(project, server):
    body = """
        with ctx.capture():
            await ctx.chat("ours")
            await ctx.http("GET", URL + "/ours")
            await ctx.call(lookup)
            ctx.sync_openai().chat.completions.create(**ask("handed"))
            mocked = httpx.Client(transport=httpx.MockTransport(lambda _: httpx.Response(204)))
            ctx.verdict("mock", expected=204, actual=mocked.get(URL).status_code)
    """
    above = LIBRARIES + "\n    def lookup(): return [requests.get(URL).json(), httpx.get(URL).json()]"
    write_suite(project, body, above=above)
    calls = record_and_replay(project, server, "--base-url", server.url)
    assert [call["service"] for call in calls] == ["default", "http", "lookup", "default"]
    assert len(server.asked) == 5


def test_the_libraries_are_as_they_were_once_the_run_ends(project, server):
    import requests

    before = httpx.HTTPTransport.handle_request
    write_suite(project, "with ctx.capture(): session.get(URL)", above=LIBRARIES)
    project.run("record", "existing.py")
    assert httpx.HTTPTransport.handle_request is before
    assert requests.get(server.url).json() == {"got": {}}


def test_with_an_endpoint_model_calls_go_there_with_its_key(project, server, monkeypatch):
    monkeypatch.setenv("HARNESS_API_KEY", "ours-123456")
    body = """
        with ctx.capture("default"):
            sdk.with_options(base_url=URL + "/elsewhere").chat.completions.create(**ask("x"))
    """
    write_suite(project, body, above=LIBRARIES)
    [call] = record_and_replay(project, server, "--base-url", server.url)
    [asked] = server.asked
    assert (call["service"], asked.path) == ("default", "/v1/chat/completions")
    assert asked.headers["authorization"] == "Bearer ours-123456"


@pytest.mark.parametrize("post", [POSTS[0], POSTS[2], POSTS[-2], POSTS[-1], "sdk.chat.completions.create(**body)"])
def test_an_outage_blocks_and_a_change_diverges_through_any_except(project, server, post):
    body = f"""
        path, body = "/v1/chat/completions", ask("one")
        with ctx.capture():
            try:
                {post}
            except Exception:
                pass
    """
    write_suite(project, body, above=LIBRARIES)
    server.script = lambda _: Raw(502)
    project.run("record", "existing.py", expect=3)
    assert len(server.asked) == 4
    server.script = shop
    project.run("resume")
    assert project.run("record", "existing.py", "--reuse")["live_calls"] == 0
    project.edit("existing.py", '"one"', '"two"')
    project.run("replay", "existing.py", expect=4)
    assert "differs at messages[0].content" in messages(project)[0]
    assert len(server.asked) == 5


def test_code_can_still_catch_a_bad_request_but_a_bad_key_stops_the_run(project, server):
    server.script = lambda _: Raw(400, {"error": {"message": "too long"}})
    body = """
        with ctx.capture():
            try:
                sdk.chat.completions.create(**ask("x"))
            except openai.APIStatusError as error:
                ctx.verdict("told", expected="too long", actual=error.body["message"])
    """
    write_suite(project, body, above=LIBRARIES)
    project.run("record", "existing.py")
    project.run("replay", "existing.py")
    server.script = lambda _: Raw(401, {"error": {"message": "bad key canary-123456"}})
    project.run("record", "existing.py", expect=2)
    assert "bad key [redacted]" in messages(project)[0]


def test_the_summary_names_each_model_that_captured_code_asked(project, server):
    server.models = lambda _: Raw(404)
    body = """
        with ctx.capture():
            for model in ("scripted-writer", "scripted-judge"):
                asked = ask("é") | {"model": model, "stream": True}
                lines = session.post(URL + "/chat/completions", json=asked, stream=True)
                deltas = [json.loads(line[6:])["choices"][0]["delta"] for line in lines.iter_lines() if b"{" in line]
                ctx.verdict(model, expected="É", actual="".join(delta.get("content", "") for delta in deltas))
    """
    write_suite(project, body, above=LIBRARIES)
    record_and_replay(project, server)
    assert project.value("SELECT DISTINCT answered_by FROM runs") == "scripted-judge; scripted-writer"


def test_a_login_works_live_and_none_of_its_credentials_is_stored(project, server):
    def guarded(asked):
        if asked.path == "/token":
            cookie = "session=canary-cookie-000001; Expires=Wed, 21 Oct 2099 07:28:00 GMT"
            return Raw(200, {"access_token": "canary-token-0000003"}, {"set-cookie": cookie})
        return Raw(200, {"in": "canary-cookie" in asked.headers["cookie"] and b"canary-token" in asked.content})

    server.script = guarded
    body = """
        with ctx.capture(), requests.Session() as own:
            form = {"grant_type": "password", "client_secret": os.environ["PASS"], "password": os.environ["PASS"]}
            token = own.post(URL + "/token", data=form).json()["access_token"]
            again = {"bearer": token, "echo": own.cookies["session"]}
            answer = own.post(URL + "/data?key=canary-query-0000004", json=again)
        ctx.verdict("let in", expected=True, actual=answer.json()["in"])
    """
    write_suite(project, body, above=LIBRARIES)
    live = project.spawn("record", "existing.py", env={"PASS": "canary-pw"})
    project.spawn("replay", "existing.py", env={"PASS": "none"})
    assert "canary" not in everything_stored(project) + live.output


def test_uploads_redirects_paging_headers_and_binary_bodies_replay(project, server):
    def files(asked):
        if asked.path == "/old":
            return Raw(302, headers={"location": server.url.replace("127.0.0.1", "localhost") + "/new"})
        return Raw(200, b"\xff\x00" + str(b"hello" in asked.content).encode(), {"x-total-count": "7", "x-id": "1"})

    server.script = files
    body = """
        with ctx.capture():
            sent = requests.post(URL + "/up", files={"file": ("a.txt", b"hello")})
            ctx.verdict("requests", expected=[True, "7"],
                        actual=[sent.content == b"\\xff\\x00True", sent.headers["x-total-count"]])
            ctx.verdict("generator", expected=b"True", actual=requests.put(URL, data=iter([b"hel", b"lo"])).content[2:])
            ctx.verdict("moved", expected=[302], actual=[r.status_code for r in requests.get(URL + "/old").history])
            async with aiohttp.ClientSession() as own:
                form = aiohttp.FormData()
                form.add_field("file", b"hello", filename="a.txt")
                ctx.verdict("aiohttp", expected=b"True", actual=(await (await own.post(URL, data=form)).read())[2:])
                moved = await own.get(URL + "/old")
                ctx.verdict("aiohttp moved", expected=[200, 1], actual=[moved.status, len(moved.history)])
    """
    write_suite(project, body, above=LIBRARIES)
    assert len(record_and_replay(project, server)) == 7
