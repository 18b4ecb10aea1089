"""The address holds the view: Back, Forward, reload and a copied link."""

from tests.report.browser import attributes, case_ids, open_case, search, texts, wait_for_case

REPEATS = ["for name in 'xy': ctx.verdict(name, expected=True, actual=case['id'] % 2 == 0)"]


def test_back_and_forward_walk_through_a_filter_a_search_and_a_case(single):
    everything = case_ids(single)
    single.click(".chip.passed")
    search(single, "안녕", "3 cases")
    search(single, "인사", "1 case")
    open_case(single, "인사")

    single.go_back()
    single.wait_for_selector("dialog", state="hidden")
    assert (case_ids(single), single.input_value("#search")) == (["인사"], "인사")
    single.go_back()
    single.wait_for_selector("#found:text-is('4 cases')")
    assert single.input_value("#search") == ""
    single.go_back()
    single.wait_for_selector(".chip.passed[aria-pressed=false]")
    assert case_ids(single) == everything

    single.go_forward()
    single.go_forward()
    single.wait_for_selector("#found:text-is('1 case')")
    assert (texts(single, "#chips [aria-pressed=true]"), single.input_value("#search")) == (["✓passed1"], "인사")
    single.go_forward()
    wait_for_case(single, "인사")


def test_a_reload_keeps_the_filters_the_page_the_verdict_and_the_repeat(record, report):
    record("range(220)", REPEATS, "--repeat", "2")
    page = report()
    page.click("thead button:text-is('x')")
    page.select_option("[aria-label=Order]", "By id")
    page.click("[aria-label='Next page']")
    open_case(page, "201", cell=1)
    page.click("#repeats :text('repeat 1')")

    page.reload()
    wait_for_case(page, "201")
    assert page.inner_text("#found") == "Rows 101–110 of 110 cases"  # noqa: RUF001
    assert page.input_value("[aria-label=Order]") == "By id"
    assert texts(page, "[aria-pressed=true]") == ["x", "✗repeat 1"]
    assert texts(page, ".target h3") == ["verdict y: failed"]

    page.keyboard.press("k")
    wait_for_case(page, "199")
    page.keyboard.press("Escape")
    page.wait_for_selector("[aria-label^='199, y']:focus")


def test_links_to_sections_and_cases_keep_the_filters(single):
    single.click(".chip.failed")
    single.click("nav :text('Summary')")
    single.click("#summary a")
    wait_for_case(single, "broken")
    single.click("#close")
    assert single.url.endswith("#status=failed")
    assert case_ids(single) == ["wrong"]


def test_an_unknown_case_is_named_and_a_stale_filter_can_be_cleared(view, story):
    page = view(story.folder / "before.html", "#case=gone&by.lang=fr&page=7")
    wait_for_case(page, "gone")
    assert page.inner_text("#timeline") == "This report has no case “gone”."
    page.click("#close")
    assert texts(page, "#matrix tbody") == ["No case matches."]
    page.click("#clear")
    assert len(attributes(page, "tbody .id button", "title")) == 8
