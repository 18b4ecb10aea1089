"""Runs of other shapes: the bundled suites', large, repeated, unfinished and odd ones."""

import functools
import json
import re
import sys

import pytest

from harness.manifest import bundled_manifest
from harness.results.html.source import Limits
from tests.report.browser import attributes, case_ids, open_case, row, search, table, texts, wait_for_case
from tests.report.story import MARKUP
from tests.support import ROOT


@pytest.mark.parametrize("suite", [name for name in bundled_manifest().demos if name != "agent"])
def test_each_bundled_suite_shows_its_summary_straight_from_its_cassettes(report, project, suite):
    page = report(*(ROOT / "cassettes" / f"{name}.json" for name in bundled_manifest().demos[suite]["cassettes"]))
    assert page.locator("#summary tbody tr").count() > 0
    assert "This table is left out" not in page.inner_text("main")
    assert "scripted" in page.inner_text(".runs")
    open_case(page, case_ids(page)[0], cell=0)
    assert page.locator(".target").count() == 1
    assert not (project.folder / "store").exists()
    assert str(ROOT) not in project.read("report.html")


def test_godots_own_diagnostic_sits_under_the_line_that_it_names(report):
    page = report(ROOT / "cassettes/godot.json")
    open_case(page, "rpc")
    assert texts(page, ".faulty")[0].startswith("@rpc")
    assert "Unexpected '@'" in texts(page, ".diagnostic")[0]
    assert any("decided by version_gate" in heading for heading in texts(page, "#timeline h3"))


def test_a_diagnostic_sits_under_its_own_line_in_a_file_that_is_cut(record, report):
    body = [
        "lines = [f'value_{n} = {n}  # One of many lines.' for n in range(1, 1501)]",
        "lines[399] = 'def main(:'",
        f"await ctx.exec({sys.executable!r}, ['-IS', 'main.py'], files={{'main.py': chr(10).join(lines)}})",
    ]
    record("['long']", body)
    page = report()
    open_case(page, "long")
    assert texts(page, ".line:has(+ .diagnostic)") == ["def main(:"]
    assert attributes(page, ".faulty", "data-number") == ["400"]
    assert texts(page, "[data-number='1500']")[0].startswith("value_1500 ")
    gaps = texts(page, ".file .line:not([data-number])")
    assert [gap.partition(" left out")[0] for gap in gaps] == ["[358 lines", "[1,059 lines"]


def test_an_agents_case_reads_as_a_conversation(report):
    page = report(ROOT / "cassettes/agent.json")
    search(page, '"topic": "printer", "opened at"', "1 case")
    open_case(page, "printer")
    assert texts(page, ".chat .label") == ["system", "user", "tool call", "tool result", "reply"]
    assert texts(page, "[data-label='tool call'] .text") == ['open_ticket({"topic":"printer"})']
    ticket = json.loads(page.inner_text("[data-label='tool result'] .text"))["ticket"]
    assert ticket in page.inner_text("[data-label=reply]")
    assert len({text.bounding_box()["x"] for text in page.locator(".chat .label + .text").all()}) == 1


def test_a_matchers_and_a_judges_reasons_come_first_and_who_decided_is_a_filter(record, report, server):
    server.script = lambda asked: {"reason": "It hedges.", "verdict": "fail" if "Maybe" in asked.prompt else "pass"}
    body = [
        "from harness.match import Near",
        "ctx.verdict('sum', expected=Near(12), actual=case['id'])",
        "await ctx.judge('tone', case['id'], rubric='It is direct.')",
    ]
    record(["12 or 13", "Answer: 7", "Maybe. Answer: 12"], body)
    page = report()
    unreadable, wrong, judged = texts(page, "tbody .about")
    assert unreadable.startswith("sum: Unreadable")
    assert wrong.startswith("sum: It gives 7")
    assert judged.startswith("tone: It hedges.")
    page.select_option("[aria-label='failed by']", "unreadable")
    assert case_ids(page) == ["12 or 13"]


def test_the_oracles_kinds_of_fault_are_filters(report):
    page = report(ROOT / "cassettes/oracle-eval.json")
    faults = {fault: int(cases) for fault, cases, _ in table(page, "Faults")}
    for fault in ("calculation", "extraction"):
        page.select_option("[aria-label='failed by']", fault)
        assert len(case_ids(page)) == faults[fault]


def test_on_a_phone_long_ids_leave_room_for_the_verdicts(report):
    page = report(ROOT / "cassettes/oracle-eval.json")
    page.set_viewport_size({"width": 390, "height": 844})
    assert page.locator("#matrix tbody .id").first.bounding_box()["width"] < 140
    assert page.locator(".id button").first.evaluate("(id) => id.scrollWidth <= id.clientWidth")
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_the_paraphrase_demo_shows_its_weakest_groups_and_languages_first(project, report):
    project.spawn("demo", "paraphrase")
    page = report("demo-paraphrase")
    printed = json.loads(project.harness("variants", "demo-paraphrase", "--format", "json").stdout)
    ok = {group["group"]: group["ok"] for group in printed["by_group"]}
    assert [ok[group] for group, *_ in table(page, "Groups, the 30 weakest")] == sorted(ok.values())
    languages = sorted(printed["by_language"], key=lambda language: language["recall_narrow"])
    assert [lang for lang, *_ in table(page, "Languages")] == [language["lang"] for language in languages]


def test_a_pair_says_what_each_of_its_two_means_is_of(record, report):
    record("'ab'", ["if case['id'] == 'a': ctx.score('rank', 2)"])
    record("'ab'", ["ctx.score('rank', 1 if case['id'] == 'a' else 9)"])
    page = report("latest~1", "latest")
    assert texts(page, "tfoot .score") == ["2 → 5 of 1 → 2 values"]
    assert table(page, "Scores")[0][2:4] == ["2.000", "1.000"]
    assert "the scores that both runs gave" in page.inner_text("#changes")


def test_lines_that_only_moved_are_marked(record, report):
    record("'a'", ["ctx.artifact('hits', chr(10).join('abcde'))"])
    record("'a'", ["ctx.artifact('hits', chr(10).join('dabce'))"])
    page = report("latest~1", "latest")
    open_case(page, "a")
    assert texts(page, ".artifact .changed") == ["d", "d"]


def test_a_large_run_keeps_its_problems_and_says_what_it_left_out(record, report, monkeypatch):
    monkeypatch.setattr("harness.results.html.source.Limits", functools.partial(Limits, cases=250, events=240))
    record("range(300)", ["ctx.verdict('small', expected=True, actual=case['id'] < 298)"])
    page = report()
    assert "holds the 250 of 300 cases" in page.inner_text("#left-out")
    assert "Transcripts are here for the 120 cases" in page.inner_text("#left-out")
    assert case_ids(page)[:4] == ["298", "299", "0", "1"]
    assert texts(page, "#matrix tfoot td")[0] == "298/300"
    page.click("[aria-label='Next page']")
    assert page.inner_text("#found") == "Rows 101–200 of 250 cases"  # noqa: RUF001
    open_case(page, "117")
    assert texts(page, "#timeline h3") == ["verdict small: passed", "case passed"]
    page.keyboard.press("j")
    wait_for_case(page, "118")
    assert "harness show" in page.inner_text("#timeline")

    page = report("--all")
    assert page.locator("#left-out").count() == 0
    search(page, "297", "1 case")
    open_case(page, "297")
    assert texts(page, "#timeline h3") == ["verdict small: passed", "case passed"]


def test_a_long_case_and_a_long_text_keep_both_ends(record, report):
    body = ["ctx.artifact('a.txt', 'first' + '.' * 30_000 + 'last')", "for n in range(1_100): ctx.score('n', n)"]
    record("['long']", body)
    page = report()
    open_case(page, "long")
    assert "102 events left out in the middle" in page.inner_text("#timeline > .note")
    assert texts(page, "#timeline h3")[-2:] == ["score n = 1099", "case passed"]
    first, note, last = page.locator(".artifact .line").all_text_contents()
    assert (first[:5], last[-4:]) == ("first", "last")
    assert note.startswith("[10,009 characters left out")


def test_calls_after_the_middle_that_was_left_out_keep_the_numbers_that_a_fork_takes(project, record, report, server):
    body = ["for n in range(4):", "    await ctx.chat(f'turn {n}')", "    for _ in range(600): ctx.score('n', n)"]
    record("['long']", [*body, "await ctx.chat('last')"])
    assert re.findall(r"\(call (\d+),", project.harness("show", "latest", "long").stdout) == list("12345")
    page = report()
    open_case(page, "long")
    assert re.findall(r"\bcall (\d+)", page.inner_text("#timeline")) == ["1", "5"]


def test_repeats_share_a_cell_and_it_opens_on_one_that_failed(record, report):
    verdict = "ctx.verdict('ok', expected=True, actual=(case['id'], ctx.repeat) != ('flaky', 1))"
    record("['flaky', 'steady']", [verdict], "--repeat", "3")
    page = report()
    assert texts(page, ".cell") == ["✗2/3", "✓3/3"]
    assert table(page, "Repeats")[2] == ["3", "2", "1.000", "0.500"]
    page.click(".chip.flaky")
    assert case_ids(page) == ["flaky"]
    open_case(page, "flaky", cell=0)
    assert texts(page, "#repeats [aria-pressed=true]") == ["✗repeat 1"]
    page.click("#repeats :text('repeat 2')")
    assert texts(page, "#timeline h3") == ["verdict ok: passed", "case passed"]


def test_a_killed_run_shows_what_it_had_done(record, report, server):
    body = ["await ctx.chat('hello')", "if case['id'] == 'b': __import__('os')._exit(9)"]
    record("'abc'", body, "--concurrency", "1")
    page = report()
    assert "3 cases, 2 not run" in page.inner_text(".run")
    assert case_ids(page) == ["b", "a"]
    open_case(page, "b")
    assert texts(page, ".text.answer") == ["HELLO"]


def test_white_space_that_fails_a_verdict_can_be_seen(record, report):
    record("['a']", ["ctx.verdict('exact', expected='yes', actual='yes \\n')"])
    page = report()
    open_case(page, "a")
    assert texts(page, ".verdict .text") == [
        "yes",
        "yes␣↵",
        "They look alike, but at character 4, expected ends and actual has U+0020 SPACE.",
    ]


def test_too_many_columns_are_merged_by_name(record, report):
    record("['a']", ["for n in range(100): ctx.verdict('odd', expected=1, actual=n % 2, n=n)"])
    page = report()
    assert "100 columns are merged by name" in page.inner_text("#left-out")
    assert texts(page, ".cell") == ["✗50/100"]


def test_cases_and_verdicts_that_only_one_run_has(record, report):
    record("'ab'", ["for name in ('kept', 'old'): ctx.verdict(name, expected=1, actual=1)"])
    record("'bc'", ["for name in ('kept', 'new'): ctx.verdict(name, expected=1, actual=1)"])
    page = report("latest~1", "latest")
    assert [len(texts(page, f"{row('b')} .cell.{change}")) for change in ("added", "removed")] == [1, 1]
    assert "case removed" in page.inner_text(row("a"))
    open_case(page, "c")
    assert page.locator(".event.absent").count() == 3


def test_markup_and_controls_stay_text_wherever_a_suite_puts_them(record, report):
    text = MARKUP + "\u202e\x00"
    body = [
        f"with ctx.step({text!r}): ctx.verdict({text!r}, expected='', actual={text!r} + '\\ud800', message={text!r},",
        f"    **{{{text!r}: {text!r}}})",
        f"ctx.score({text!r}, float('nan'))",
    ]
    summary = {MARKUP: "SELECT case_id, actual FROM verdicts", "Faulty": "SELECT nothing"}
    record([text], body, "--name", MARKUP, summary=repr(summary))
    page = report()
    page.click(".cell")
    page.wait_for_selector(".target")
    shown = MARKUP + "\\u202e\\x00"
    assert page.inner_text("#case-id") == page.inner_text(".step") == shown
    assert page.inner_text(".run h2") == page.inner_text("#summary h3") == MARKUP
    assert "This table is left out" in page.inner_text("#summary")
    assert page.locator("img, b").count() == 0
    page.keyboard.press("Escape")
    page.wait_for_url(lambda url: "#" not in url)
    page.click("#summary a")
    page.wait_for_selector("dialog[open]")


@pytest.mark.parametrize(
    ("name", "label", "value", "cases"), [("oracle-eval", "style", "ko-slang", 18), ("paraphrase", "lang", "ko", 8)]
)
def test_a_bundled_suites_case_labels_are_filters(report, name, label, value, cases):
    page = report(ROOT / "cassettes" / f"{name}.json")
    page.select_option(f"[aria-label={label}]", value)
    assert len(case_ids(page)) == cases
