"""A request matches if it is equal up to a renaming of times and new ids, and never otherwise."""

import asyncio
import contextlib
import json
import random
import re
import time
import uuid
from datetime import UTC, date, datetime, timedelta
from email.utils import format_datetime, formatdate
from zoneinfo import ZoneInfo

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import harness
from harness.run import times
from harness.run.renaming import Splitter, outline, values_in
from harness.scripted import Raw
from tests.support import suite_of


def korean(now):
    half = "오후" if now.hour >= 12 else "오전"
    day = f"{now.year}년 {now.month}월 {now.day}일 {'월화수목금토일'[now.weekday()]}요일"
    return f"{day} {half} {now.hour % 12 or 12}시 {now.minute}분"


def local(spelling):
    return lambda: datetime.now().astimezone().strftime(spelling)


ZONES = ["UTC", "Asia/Seoul", "Asia/Kolkata", "Europe/Berlin", "America/New_York", "America/Los_Angeles"]
SPELLINGS = {
    "iso": lambda: datetime.now().isoformat(),
    "iso in utc": lambda: datetime.now(UTC).isoformat(),
    "iso with its zone": lambda: datetime.now().astimezone().isoformat(timespec="seconds"),
    "javascript iso": lambda: datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z"),
    "str": lambda: str(datetime.now()),
    "date": lambda: str(date.today()),
    "rfc 2822": lambda: format_datetime(datetime.now().astimezone()),
    "http": lambda: formatdate(usegmt=True),
    "ctime": time.ctime,
    "epoch": lambda: int(time.time()),
    "epoch with a fraction": time.time,
    "epoch in ms": lambda: int(time.time() * 1000),
    "epoch in ns": time.time_ns,
    "words": local("%A, %B %-d, %Y"),
    "words and a clock": local("%A, %B %d, %Y at %I:%M %p %Z"),
    "british": local("%-d %B %Y"),
    "american": local("%-m/%-d/%Y, %-I:%M:%S\u202f%p"),
    "german": local("%d.%m.%Y %H:%M"),
    "weekday after": local("%Y-%m-%d (%A)"),
    "the date command": local("%a %b %e %H:%M:%S %Z %Y"),
    "javascript": local("%a %b %d %Y %H:%M:%S GMT%z (Some Standard Time)"),
    "compact": local("%Y%m%d_%H%M%S"),
    "clock": local("%H:%M:%S"),
    "korean": lambda: korean(datetime.now()),
    "korean in seoul": lambda: korean(datetime.now(ZoneInfo("Asia/Seoul"))),
    "korean, escaped": lambda: json.dumps({"now": korean(datetime.now())}),
    "korean locale": local("%Y. %-m. %-d."),
    "a zone that is named": lambda: f"Asia/Tokyo: {datetime.now(ZoneInfo('Asia/Tokyo')):%Y-%m-%d %H:%M}",
}


def asking(*prompts):
    """Each is a function that gives a prompt. The scripted model quotes it back."""

    async def case(ctx, _):
        for number, prompt in enumerate(prompts):
            text = str(prompt())
            ctx.verdict(f"quoted {number}", expected=text, actual=(await ctx.chat(text)).text)

    return suite_of(case)


@pytest.fixture(autouse=True)
def quoting(project, server):
    server.script = lambda asked: asked.prompt


def assert_replays(suite, **options):
    replayed = harness.replay(suite, **options)
    assert (replayed.status, replayed.reproduced) == ("passed", True), replayed.problems
    return replayed


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_prompt_that_holds_the_time_replays_a_month_later_in_another_zone(project, move_the_clock, spelling):
    suite = asking(lambda: f"It is\n{SPELLINGS[spelling]()}, so hurry.")
    assert harness.record(suite).status == "passed"
    move_the_clock()
    assert assert_replays(suite).renamed == {"time": 1}
    assert "0 regressed" in project.harness("diff").stdout
    move_the_clock(200.6, "Asia/Kolkata", tick=False)
    assert_replays(suite)


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_spelling_reads_now_and_keeps_its_format_at_any_hour_in_any_zone(move_the_clock, spelling):
    draw, outlines = random.Random(spelling), set()
    for _ in range(60):
        move_the_clock(draw.uniform(0, 40), draw.choice(ZONES), tick=False)
        text = str(SPELLINGS[spelling]())
        pieces = Splitter([]).split(text)
        assert [times.reads_now(value.text, text) for value in values_in(pieces)] == [True], text
        outlines.add(outline(pieces))
    assert len(outlines) == 1


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (lambda: "due 2031-03-01", lambda: "due 2031-03-02"),
        (lambda: "due 2031-03-01", lambda: f"due {date.today()}"),
        (lambda: f"due {date.today()}", lambda: "due 2031-03-01"),
        (lambda: date.today() + timedelta(days=7),) * 2,
        (lambda: datetime.now() + timedelta(minutes=30),) * 2,
        (lambda: int(time.time()) + 3600,) * 2,
        (date.today, local("%Y/%m/%d")),
        (date.today, datetime.now),
        (local("%A, %B %d, %Y"), lambda: f"{date.today() + timedelta(days=1):%A}, {date.today():%B %d, %Y}"),
        (lambda: f"Be brief. {date.today()}", lambda: f"Be kind. {date.today()}"),
        (lambda: uuid.uuid5(uuid.NAMESPACE_DNS, "a"), lambda: uuid.uuid5(uuid.NAMESPACE_DNS, "b")),
        (lambda: "3f2b8c1e-5d4a-4e7b-9c6f-1a2b3c4d5e6f", lambda: "3f2b8c1e-5d4a-4e7b-9c6f-1a2b3c4d5e60"),
        (uuid.uuid4, lambda: uuid.uuid4().hex),
    ],
)
def test_any_other_change_diverges(move_the_clock, before, after):
    harness.record(asking(before))
    move_the_clock()
    assert harness.replay(asking(after)).status == "diverged"


def test_a_miss_shows_the_real_change_and_not_the_clock(move_the_clock):
    harness.record(asking(lambda: f"{datetime.now()} {uuid.uuid4()} {'.' * 60} Be brief."))
    move_the_clock()
    [reason] = harness.replay(asking(lambda: f"{datetime.now()} {uuid.uuid4()} {'.' * 60} Be kind.")).problems[
        "diverged"
    ]
    assert reason.endswith(f"- ...{'.' * 36} Be brief.\n  + ...{'.' * 36} Be kind.")


def test_a_date_that_happened_to_be_today_stays_beside_the_one_that_moves(move_the_clock):
    deadline = date.today()

    async def case(ctx, _):
        await ctx.chat(f"Today is {date.today()}. It is due on {deadline}.")

    harness.record(suite_of(case))
    move_the_clock()
    assert_replays(suite_of(case))


def test_readings_of_the_clock_may_fall_together_or_apart(move_the_clock):
    async def case(ctx, _):
        for turn in range(3):
            stamp = datetime.now().isoformat(timespec="seconds")
            ctx.verdict("quoted", expected=stamp, actual=(await ctx.chat(stamp)).text, turn=turn)
            if passes_time:
                move_the_clock(2 / 86_400, "UTC")

    for recorded_apart in (True, False):
        move_the_clock(1, "UTC", tick=False)
        passes_time = recorded_apart
        harness.record(suite_of(case))
        move_the_clock(1, "UTC", tick=False)
        passes_time = not recorded_apart
        assert_replays(suite_of(case))


def test_an_id_in_the_cases_data_or_in_an_answer_is_never_renamed(server):
    def suite(order):
        made = harness.Suite("property", cases=[{"id": 1, "order": order}])

        @made.case
        async def case(ctx, case):
            await ctx.chat(f"Cancel {case['order']}")

        return made

    harness.record(suite(str(uuid.uuid4())))
    assert harness.replay(suite(str(uuid.uuid4()))).status == "diverged"

    async def picks(ctx, _):
        await ctx.chat(f"Cancel {(await ctx.chat('List')).text.split()[which]}")

    server.script, which = lambda asked: f"{uuid.uuid4()} {uuid.uuid4()}", 0
    harness.record(suite_of(picks))
    which = 1
    assert harness.replay(suite_of(picks)).status == "diverged"


def test_ids_that_are_read_from_a_file_and_swapped_diverge():
    ids = [uuid.uuid4(), uuid.uuid4()]
    suite = asking(lambda: f"Pay {ids[0]} from {ids[1]}")
    harness.record(suite)
    ids.reverse()
    assert harness.replay(suite).status == "diverged"


def test_another_seed_diverges_beside_a_renaming():
    async def case(ctx, _):
        await ctx.chat(f"Open {uuid.uuid4()}", seed=seed)

    seed = 1
    harness.record(suite_of(case))
    seed = 2
    assert harness.replay(suite_of(case)).status == "diverged"


@pytest.mark.parametrize(("model_first", "status"), [(True, "passed"), (False, "diverged")])
def test_an_id_is_renamed_in_other_calls_once_a_model_has_seen_it(model_first, status):
    async def case(ctx, _):
        ticket = uuid.uuid4()
        if model_first:
            await ctx.chat(f"Open {ticket}")
        await ctx.http("GET", f"tickets/{ticket}", endpoint="default", params={"at": datetime.now(UTC).isoformat()})

    harness.record(suite_of(case))
    assert harness.replay(suite_of(case)).status == status


slots = st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=3), min_size=1, max_size=3)


@pytest.mark.parametrize("kind", ["uuid", "volatile"])
@settings(max_examples=25, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(slots, st.data())
def test_a_replay_passes_exactly_when_ids_are_renamed_one_to_one(kind, recorded, data):
    def suite(prompts):
        ids = [uuid.uuid4() if kind == "uuid" else f"req_{uuid.uuid4().hex[:8]}" for _ in range(3)]
        texts = [f"turn {turn}: " + ", ".join(str(ids[slot]) for slot in prompt) for turn, prompt in enumerate(prompts)]
        return asking(*(lambda text=text: text for text in texts))

    shuffled = data.draw(st.permutations(range(3)))
    replayed = [[shuffled[slot] for slot in prompt] for prompt in recorded]
    if data.draw(st.booleans()):
        replayed[-1][-1] = data.draw(st.integers(0, 2))
    pairs = {pair for prompts in zip(recorded, replayed, strict=True) for pair in zip(*prompts, strict=True)}
    is_one_to_one = len(pairs) == len({old for old, _ in pairs}) == len({new for _, new in pairs})
    harness.record(suite(recorded), volatile=[r"req_[0-9a-f]{8}"])
    result = harness.replay(suite(replayed))
    assert (result.status, result.reproduced) == (("passed", True) if is_one_to_one else ("diverged", False))


@settings(max_examples=25, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.lists(st.sampled_from([*SPELLINGS, "uuid"]), min_size=1, max_size=4), st.floats(2, 900), st.data())
def test_whatever_a_prompt_holds_it_replays_and_one_edited_word_does_not(move_the_clock, parts, days, data):
    def prompt(words):
        values[:] = [str(SPELLINGS.get(part, uuid.uuid4)()) for part in parts]
        return "".join(f"{word} <{value}> " for word, value in zip(words, values, strict=True))

    words, values = ["alpha"] * len(parts), []
    zone, edited = data.draw(st.sampled_from(ZONES)), data.draw(st.integers(0, len(parts) - 1))
    harness.record(asking(lambda: prompt(words)))
    is_ambiguous = len(set(values)) < len(values)
    move_the_clock(days, zone)
    if is_ambiguous:
        # Two readings were equal, and may not be now. The request matches, but the answer could be quoting either.
        assert harness.replay(asking(lambda: prompt(words))).calls["recording"] == 1
    else:
        assert_replays(asking(lambda: prompt(words)))
    words[edited] = "omega"
    assert harness.replay(asking(lambda: prompt(words))).status == "diverged"


def test_tasks_that_ask_alike_keep_their_own_answers_in_any_order(server):
    async def case(ctx, _):
        async def ask(name, pause):
            await asyncio.sleep(pause)
            ticket = uuid.uuid4()
            first = await ctx.chat(f"Open {ticket}")
            ctx.artifact(f"{name}.txt", first.text)
            await ctx.chat(f"{name} closes {ticket}")

        await asyncio.gather(*(ask(name, pause) for name, pause in zip("abc", pauses, strict=True)))

    server.script = lambda asked: f"{asked.prompt} as number {len(server.asked)}"
    pauses = [0, 0.02, 0.04]
    harness.record(suite_of(case))
    pauses.reverse()
    assert_replays(suite_of(case))


def test_a_call_that_was_given_up_is_known_again(server, move_the_clock):
    async def case(ctx, _):
        await ctx.chat("warm up")
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(ctx.chat(f"slow at {datetime.now()}"), 0.1)

    server.script = lambda asked: time.sleep(0.5 * ("slow" in asked.prompt)) or "fine"
    harness.record(suite_of(case))
    move_the_clock()
    assert_replays(suite_of(case))


@pytest.mark.parametrize("how", ["reuse", "resume"])
def test_reuse_and_resume_pay_only_for_what_is_new_and_leave_a_cassette_that_replays(server, move_the_clock, how):
    async def case(ctx, _):
        ticket = str(uuid.uuid4())
        for word in words:
            reply = await ctx.chat(f"{word} {ticket} on {date.today()}")
            ctx.verdict(word, expected=f"{word} {ticket} on {date.today()}", actual=reply.text)

    words, quote = ["open", "close"][: 1 if how == "reuse" else 2], server.script
    server.script = lambda asked: Raw(502) if "close" in asked.prompt else quote(asked)
    harness.record(suite_of(case))
    move_the_clock()
    words, server.script = ["open", "close"], quote
    second = harness.record(suite_of(case), reuse=True) if how == "reuse" else harness.resume(suite=suite_of(case))
    assert (second.status, second.calls) == ("passed", {"recording": 1, "live": 1})
    move_the_clock()
    assert assert_replays(suite_of(case)).digest == second.digest


NONCES = """
    import secrets, uuid
    from harness import Suite

    suite = Suite("s", cases=[{"id": 1}])

    @suite.case
    async def case(ctx, case):
        nonce = "7" + secrets.token_hex(5) + "e"
        reply = await ctx.chat(f"Trace: {nonce}\\nBe brief. {uuid.uuid4()}")
        assert nonce in reply.text
        await ctx.chat(f"You said {reply.text}")
"""


def test_a_divergence_that_looks_random_prints_the_line_to_add(project, server):
    server.script = lambda asked: f"Noted {asked.prompt.split()[1]}."
    project.write("s.py", NONCES)
    project.harness("record", "s.py")
    said = project.harness("replay", "s.py", expect=4).stdout
    pattern = re.search(r"--volatile '(.*)'", said)[1]
    assert "renamed: 1 UUID, 1 volatile value" in project.harness("replay", "s.py", "--volatile", pattern).stdout
    assert [row["kind"] for row in project.sql("SELECT kind FROM renamings ORDER BY kind")] == ["uuid", "volatile"]
    project.edit("s.py", "}])", "}], " + re.search(r"volatile=\[.*\]", said)[0] + ")")
    assert "as recorded" in project.harness("replay", "s.py").stdout
    project.harness("export", "latest", "-o", "again.json")
    project.harness("replay", "s.py", "--cassette", "again.json")


def test_a_greedy_pattern_stops_at_the_end_of_its_line(project, server):
    server.script = lambda asked: f"Noted {asked.prompt.split()[1]}."
    project.write("s.py", NONCES)
    project.harness("record", "s.py", "--volatile", "Trace: (.*)")
    project.harness("replay", "s.py")
    project.edit("s.py", "brief", "kind")
    project.harness("replay", "s.py", expect=4)


@pytest.mark.parametrize(("pattern", "cause"), [("(", "not a regular expression"), (r"\d*", "matches the empty text")])
def test_a_bad_pattern_is_refused_by_name(project, pattern, cause):
    project.write("s.py", NONCES)
    assert cause in project.harness("record", "s.py", "--volatile", pattern, expect=2).stderr
