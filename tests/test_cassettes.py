"""A cassette stays small, gives back what it was given, and notices damage."""

import base64
import json
import random
from pathlib import Path

import httpx
import numpy as np
import pytest
import vcr
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import harness
from harness.encoding import dumps, floats_text
from harness.errors import CassetteError
from harness.events import ArtifactProduced, CaseFinished, Origin, Recipe, case_digest, position
from harness.scripted import Raw
from harness.services.service import Call, Request, Response
from harness.storage import compacting, numbers, writer
from harness.storage.cassette import Cassette
from harness.storage.format import Header, case_lines
from tests.support import ECHO_SUITE, recorded_in, suite_of

CASSETTE = Path("cassettes/property.json")
IMAGE = base64.b64encode(random.Random(0).randbytes(300_000)).decode()
HEADER = Header(
    recipe=Recipe(suite="property", suite_path=""),
    origin=Origin(run_id="0" * 12, mode="record", started_at="2027-01-01T00:00:00"),
)
quickly = settings(max_examples=60, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))


def chat_of(turns, system=lambda turn: "Be brief."):
    async def case(ctx, _):
        messages = []
        for turn in range(turns):
            messages.append({"role": "user", "content": f"turn {turn} " + "and so on " * 100})
            reply = await ctx.chat([{"role": "system", "content": system(turn)}, *messages])
            messages.append({"role": "assistant", "content": reply.text})

    return suite_of(case)


@pytest.mark.parametrize("system", [lambda turn: "Be brief.", lambda turn: f"{turn} turns so far."])
def test_a_chat_grows_with_its_turns_and_export_gives_stock_vcrpy_all_of_it(project, server, system):
    server.script = lambda asked: f"reply {len(asked.content)} " + "is long " * 100
    sizes = []
    for turns in (30, 60):
        live = harness.record(chat_of(turns, system))
        sizes.append(CASSETTE.stat().st_size)
    assert sizes[1] < 1.7 * sizes[0] < 500_000
    assert harness.replay(chat_of(60, system)).digest == live.digest

    project.harness("export", CASSETTE, "-o", "full.json")
    assert recorded_in("full.json") == recorded_in(CASSETTE)
    last = json.loads(project.read("full.json"))["interactions"][-1]["request"]
    with vcr.use_cassette("full.json", serializer="json", match_on=["method", "uri", "body"], record_mode="none"):
        assert "is long" in httpx.post(last["uri"], content=last["body"], trust_env=False).text


def test_an_image_is_stored_once_and_one_that_is_not_repeated_stays_in_its_place(project, server):
    server.script = lambda _: "a cat"

    async def case(ctx, case):
        for turn in range(turns):
            await ctx.chat([{"role": "user", "content": text} for text in (f"{case['id']} {turn}", IMAGE)])
        if turns > 1:
            ctx.artifact("seen.txt", IMAGE)

    turns = 1
    harness.record(suite_of(case))
    assert IMAGE in json.loads(CASSETTE.read_text())["interactions"][0]["request"]["body"]
    turns = 3
    live = harness.record(suite_of(case, cases=4))
    assert CASSETTE.stat().st_size < 1.05 * len(IMAGE)
    assert harness.replay(suite_of(case, cases=4)).digest == live.digest


def test_a_replay_journals_no_body_that_the_log_holds_and_the_log_still_shows_each(project, server, monkeypatch):
    server.script = lambda _: "a cat"

    async def case(ctx, case):
        await ctx.chat([{"role": "user", "content": text} for text in (str(case["id"]), IMAGE)])

    def calls(run):
        return project.sql(f"SELECT request, response, text FROM calls WHERE run_id = '{run.run_id}' ORDER BY ALL")

    live = harness.record(suite_of(case, cases=2))
    with monkeypatch.context() as unfolded:
        unfolded.setattr("harness.run.run.fold", lambda *_, **__: None)
        replayed = harness.replay(suite_of(case, cases=2))
    assert 0 < sum(file.stat().st_size for file in Path("store").rglob("*.jsonl")) < 10_000
    assert calls(replayed) == calls(live) and IMAGE in calls(live)[0]["request"]
    project.harness("prune", live.run_id, replayed.run_id, "--yes")
    assert project.value("SELECT count(*) FROM bodies") == 0
    assert IMAGE in calls(harness.replay(suite_of(case, cases=2)))[0]["request"]


SINGLES = np.random.default_rng(0).normal(0, 0.025, (30, 1536)).astype("float32")
SPELLINGS = {
    "float32": SINGLES.astype(float),
    "shortest": SINGLES.astype(str).astype(float),
    "rounded": np.random.default_rng(0).normal(0, 0.025, (30, 1536)).round(9),
}


@pytest.mark.parametrize("vectors", SPELLINGS.values(), ids=SPELLINGS)
def test_embeddings_take_under_half_the_bytes_and_come_back_the_same(project, server, vectors):
    server.script = lambda _: Raw(200, {"data": [{"embedding": vector} for vector in vectors.tolist()]})

    async def case(ctx, _):
        assert await ctx.embed(["text"] * len(vectors)) == vectors.tolist()

    live, replayed = harness.record(suite_of(case)), harness.replay(suite_of(case))
    assert (replayed.status, replayed.digest) == ("passed", live.digest)
    assert CASSETTE.stat().st_size < len(dumps(vectors.tolist())) / 2


@quickly
@given(st.lists(st.floats() | st.floats(width=32) | st.integers(-999, 999).map(lambda n: n / 10**6), min_size=1))
def test_any_numbers_are_spelled_as_ever_and_packed_without_loss(values):
    text = json.dumps(values, separators=(",", ":"))
    assert floats_text(values) == text
    nested = {"a": [values * 65, "é", {1: values * 65}], "b": [0.5] * 65 + [1]}
    assert dumps(nested) == json.dumps(nested, separators=(",", ":"), ensure_ascii=False)
    assert numbers.unpacked(*numbers.packed(text).values()) == text


FRAGMENTS = st.sampled_from(['},{"', '"', "\\", '\\"', "é😀\n", "a" * 150, "bc" * 90, "embed", dumps([0.25] * 120)])
TEXTS = st.lists(FRAGMENTS | st.text(max_size=5), max_size=25).map("".join)


def lines_of(case_id, exchanges, artifact):
    events, asked = [], ""
    for number, (is_continued, request, response) in enumerate(exchanges):
        asked = asked * is_continued + request
        call = Call("", number, Request("http", "web", "POST /", asked), Response(200, response))
        events.append(call.event(case_id, 0, position(number), "live"))
    content_hash = harness.encoding.text_hash(artifact)
    events.append(ArtifactProduced(position="z", name="a", content=artifact, content_hash=content_hash))
    digest = case_digest(case_id, 0, "passed", events)
    return case_lines(CaseFinished(case_id=case_id, status="passed", outcome_hash=digest), events)


@settings(quickly, max_examples=20)
@given(
    st.dictionaries(
        st.text(max_size=4), st.tuples(st.lists(st.tuples(st.booleans(), TEXTS, TEXTS), max_size=5), TEXTS)
    ),
    st.sampled_from([1500, 6000, 10**6]),
    st.sampled_from(
        [None, lambda text: text.replace("\n", "\r\n"), lambda text: json.dumps(json.loads(text), sort_keys=True)]
    ),
)
def test_compacting_splitting_and_reformatting_keep_every_case(project, monkeypatch, cases, part_bytes, reformat):
    monkeypatch.setattr(compacting, "LARGE", 140)
    monkeypatch.setattr(writer, "PLAIN_BYTES", 0)
    monkeypatch.setattr(writer, "PART_BYTES", part_bytes)
    written = [lines_of(case_id, *case) for case_id, case in sorted(cases.items())]
    with writer.CassetteWriter(CASSETTE) as writing:
        for case in written:
            writing.add(case)
        header = writing.save(HEADER)
    for file in Path("cassettes").rglob("*.json"):
        assert file.stat().st_size < 3 * part_bytes
        if reformat:
            file.write_bytes(reformat(file.read_text(encoding="utf-8")).encode())
    with Cassette(CASSETTE) as cassette:
        assert cassette.header == header
        assert [cassette.events(key)[1].outcome_hash for key in cassette] == [c.digest for c in written]
    assert reformat or recorded_in(CASSETTE)[1] == [case[:5] for case in written]


def test_every_lost_doubled_or_edited_line_of_a_case_or_a_text_is_noticed(project, monkeypatch):
    monkeypatch.setattr(writer, "PLAIN_BYTES", 0)
    with writer.CassetteWriter(CASSETTE) as writing:
        for case_id, calls in (("a", 3), ("b", 0), ("c", 1)):
            writing.add(lines_of(case_id, [(False, "ask", "0" * 20_000)] * calls, "made 0"))
        writing.save(HEADER)
    lines = CASSETTE.read_text().splitlines(keepends=True)
    for number, line in list(enumerate(lines))[3:]:
        for spoilt in {"", line * 2, line.replace("0", "1", 1)} - {line, '],"texts":[\n' * 2}:
            CASSETTE.write_text("".join([*lines[:number], spoilt, *lines[number + 1 :]]))
            with pytest.raises(CassetteError):
                Cassette(CASSETTE).close()


@pytest.mark.parametrize("reformat", [str, lambda text: json.dumps(json.loads(text), indent=2)])
def test_an_answer_that_was_edited_to_pass_does_not(project, server, reformat):
    project.write("echo.py", ECHO_SUITE)
    server.script = lambda asked: asked.prompt.upper().replace("WORD 3", "WRONG")
    project.run("record", "echo.py", expect=1)
    project.write("cassettes/echo.json", reformat(project.read("cassettes/echo.json").replace("WRONG", "WORD 3")))
    said = project.harness("replay", "echo.py", expect=2).stderr
    assert "case 'c03'" in said and "after it was recorded" in said
