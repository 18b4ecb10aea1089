"""Reading one run's report in a browser."""

import pytest

from harness.encoding import counted
from tests.report.browser import attributes, case_ids, open_case, row, search, table, texts, wait_for_case
from tests.report.story import MARKUP


def test_the_top_says_who_answered_and_gives_all_five_counts(single, story):
    assert "scripted answers, not a model" in single.inner_text(".run .answered")
    assert texts(single, ".counts div") == ["✓passed 4", "✗failed 1", "!error 1", "?blocked 1", "≠diverged 0"]
    store = ("--store", story.folder / "store/events.duckdb")
    run_id = story.value("SELECT run_id FROM runs WHERE label = 'before'", *store)
    [rate] = story.sql(f"FROM pass_rates(['{run_id}'])", *store)
    interval = f"95% CI {rate['low']:.1%} to {rate['high']:.1%}"
    assert texts(single, ".rate") == [
        f"pass rate 90.0% 9 of 10 decided verdicts {interval} 4 undecided verdicts are left out."
    ]


def test_cells_have_symbols_and_words_and_problems_come_first(single):
    assert case_ids(single) == ["bug", "down", "wrong", "adder", "broken", "markup", "인사", "shared:glossary"]
    assert texts(single, "#matrix thead th") == ["case", "lang", "review", "lines", "", "plain", "strict"]
    cells = {case: texts(single, f"{row(case)} .cell") for case in ("bug", "down", "wrong")}
    assert cells == {"bug": ["!", "!"], "down": ["?", "?"], "wrong": ["✓yes", "✗no"]}
    assert attributes(single, f"{row('wrong')} .cell", "aria-label")[1] == "wrong, review style=strict: failed no"
    assert "expected yes · actual no" in single.inner_text(f"{row('wrong')} .about")
    assert texts(single, "#matrix tfoot td")[1:4] == ["5/5 (2 undecided)", "4/5 (2 undecided)", "1.800"]


def test_a_cell_opens_the_timeline_with_the_diagnostic_on_its_line(single):
    open_case(single, "broken", cell=1)
    headings = [heading.split()[0] for heading in texts(single, "#timeline h3")]
    assert " ".join(headings) == "chat exec rejected chat exec score chat verdict chat verdict case"
    assert texts(single, ".line.faulty") == ["def main(:"]
    assert texts(single, ".faulty + .diagnostic") == ["SyntaxError: invalid syntax"]
    assert texts(single, ".target h3") == ["verdict review lang=en style=strict: passed, decided by model"]
    assert "scripted answers, not a model" in single.inner_text("#sides")


def test_the_timeline_shows_the_attempts_that_got_no_answer(single):
    open_case(single, "adder")
    assert texts(single, "#timeline h3")[:2] == ["chat default: attempt 1 got no answer", "chat default"]
    assert "502" in single.inner_text(".event.blocked")


def test_markup_from_a_model_stays_text(single):
    open_case(single, "markup")
    assert f"# {MARKUP}" in texts(single, ".text.answer")
    assert single.locator("img, #timeline b").count() == 0
    assert single.title() == "scripts: error"


def test_filters_combine_and_lift(single):
    single.click(".chip.passed")
    assert case_ids(single) == ["adder", "broken", "markup", "인사"]
    single.select_option("[aria-label=lang]", "ko")
    assert case_ids(single) == ["markup", "인사"]
    single.click(".chip.blocked")
    assert texts(single, "#matrix tbody") == ["No case matches."]
    single.select_option("[aria-label=lang]", "")
    assert case_ids(single) == ["down"]
    single.click(".chip.blocked")
    single.click("thead button:text-is('strict')")
    single.select_option("[aria-label=Order]", "By id")
    assert case_ids(single) == ["bug", "down", "wrong"]
    single.click("thead button:text-is('strict')")
    assert case_ids(single)[:3] == ["adder", "broken", "bug"]


def test_chips_and_totals_follow_the_filters_and_the_search(single):
    assert texts(single, "#chips .chip:visible") == ["✓passed4", "✗failed1", "!error1", "?blocked1", "rejections1"]
    single.select_option("[aria-label=lang]", "ko")
    assert texts(single, "#chips span") == ["2", "0", "0", "0", "0"]
    assert texts(single, "#matrix tfoot :is(th, td)")[:5] == ["2 of 7 cases", "", "2/2", "2/2", "1.500"]
    single.click("#clear")
    search(single, "review wrong", "1 case")
    assert texts(single, "#chips span") == ["0", "1", "0", "0", "0"]
    assert texts(single, "#matrix tfoot :is(th, td)")[:5] == ["1 of 7 cases", "", "1/1", "0/1", "2"]
    single.click("#clear")
    assert single.input_value("#search") == ""
    assert texts(single, "#matrix tfoot :is(th, td)")[:3] == ["all cases", "", "5/5 (2 undecided)"]


def test_rejections_are_filters(single):
    single.click(".chip.rejections")
    assert case_ids(single) == ["broken"]
    single.click("#clear")
    single.select_option("[aria-label='rejected by']", "compiler")
    assert case_ids(single) == ["broken"]


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("rejected by compiler", ["broken"]),
        ("1 rejection", ["broken"]),
        ("verdict review lang=ko style=plain: passed", ["markup", "인사"]),
        ("expected yes · actual no", ["wrong"]),
        ("reply no", ["wrong"]),
    ],
)
def test_search_finds_text_as_it_is_shown(single, text, found):
    search(single, text, counted(len(found), "case"))
    assert case_ids(single) == found


def test_search_reads_replies_and_diagnostics_and_marks_what_it_found(single):
    search(single, "MAIN(:", "1 case")
    assert case_ids(single) == ["broken"]
    search(single, "nowhere", "0 cases")
    search(single, "굵게", "1 case")
    open_case(single, "markup")
    assert set(texts(single, "mark")) == {"굵게"}


def test_the_keyboard_reaches_every_cell_and_case(single):
    single.keyboard.press("/")
    assert single.evaluate("document.activeElement.id") == "search"
    single.focus("thead button:text-is('strict')")
    for key in ("Tab", "ArrowDown", "ArrowDown", "ArrowRight", "ArrowRight", "ArrowRight", "Enter"):
        single.keyboard.press(key)
    wait_for_case(single, "wrong")
    assert "style=strict: failed" in single.inner_text(".target h3")
    single.keyboard.press("j")
    wait_for_case(single, "adder")
    single.keyboard.press("Escape")
    single.wait_for_selector("[aria-label='adder, review style=strict: passed yes']:focus")


def test_the_suites_summary_links_to_cases_and_an_address_opens_one(single, view, story):
    assert texts(single, "#summary h3") == ["Rejections"]
    assert table(single, "Rejections") == [["broken", "1"]]
    single.click("#summary a")
    wait_for_case(single, "broken")
    wait_for_case(view(story.folder / "before.html", "#case=인사"), "인사")


def test_the_plots_show_runs_latency_and_outages(single):
    titles = single.locator(".rates title").all_text_contents()
    assert [title.partition(" (95%")[0] for title in titles] == [
        "before, record of 7 cases, error: 90.0%",
        "after, record of 7 cases, error: 80.0%",
    ]
    assert attributes(single, ".rates circle", "cy") == ["10.000%", "20.000%"]
    slices = [title.split() for title in single.locator(".attempts title").all_text_contents()]
    assert [sum(int(words[place]) for words in slices) for place in (0, 2)] == [27, 5]
    assert texts(single, ".outages strong") == ["5 failed attempts", "1 blocked call"]
    steps = table(single, "Calls and latency by step")
    assert ["code", "chat default", "8"] in [step[:3] for step in steps]
    assert single.locator(".latency circle").count() == len(steps) == 5


def test_it_follows_the_systems_theme_until_told_otherwise(view, story):
    page = view(story.folder / "before.html", color_scheme="dark", viewport={"width": 400, "height": 800})
    red = "Number(getComputedStyle(document.body).backgroundColor.match(/\\d+/))"
    assert page.evaluate(red) < 50
    page.click("#theme")
    assert page.evaluate(red) > 200
    assert page.evaluate("document.documentElement.scrollWidth") == 400


def test_the_policy_runs_no_script_but_the_pages_own(browser, story):
    altered = story.write("altered.html", story.read("before.html") + "<script>document.title = 'ran'</script>")
    with browser.new_context(offline=True) as context:
        page = context.new_page()
        page.goto(altered.as_uri())
        page.wait_for_selector(".cell")
        assert page.title() == "scripts: error"
