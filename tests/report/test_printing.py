"""What reaches paper, read back from the PDF."""

import re

from tests.report.browser import open_case, printed_pages


def printed(page):
    return printed_pages(page.pdf(format="A4"))


def test_every_row_and_column_is_printed_under_its_headings(record, report):
    body = ["for n in range(25): ctx.verdict(f'check{n}', expected='', actual=f\"r{case['id']}c{n}\", passed=n < 24)"]
    summary = {"Long": "SELECT 'row' || n AS a, repeat('wide ', 60) AS b, 'end' || n AS c FROM range(80) AS t(n)"}
    summary["Wide"] = f"SELECT {', '.join(f'{n}.25::DOUBLE AS figure{n}' for n in range(1000, 1020))}"
    record("range(120)", body, summary=repr(summary))
    pages = printed(report())
    text = "\n".join(pages)
    assert set(re.findall(r"r\d+c\d+", text)) == {f"r{case}c{n}" for case in range(120) for n in range(25)}
    assert len(re.findall(r"end\d+", text)) == 80
    assert "1019.250" in "".join(text.split())
    for page in pages:
        assert all(f"check{n}" in page for n in set(re.findall(r"r\d+c(\d+)", page)))


def test_a_failure_stands_out_without_backgrounds_in_the_dark_theme_too(view, story):
    page = view(story.folder / "before.html", color_scheme="dark")
    page.emulate_media(media="print")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    look = "(cell) => ['color', 'fontWeight', 'borderTopStyle'].map((name) => getComputedStyle(cell)[name])"
    assert page.locator("#paper .cell.failed").evaluate(look) == ["rgb(196, 37, 58)", "700", "solid"]
    assert page.locator("#paper .cell.passed").first.evaluate(look)[1:] == ["400", "none"]


def test_a_filtered_list_says_so(single):
    single.click(".chip.failed")
    text = " ".join("\n".join(printed(single)).split())
    assert "Only the cases with status “failed”." in text
    assert "1 of 7 cases" in text
    assert "adder" not in text


def test_an_open_case_is_printed_alone_and_whole(record, report):
    record("['long', 'other']", ["ctx.artifact('a.txt', chr(10).join(f'line{n}' for n in range(300)))"])
    page = report()
    open_case(page, "long")
    text = "\n".join(printed(page))
    assert re.findall(r"line\d+", text) == [f"line{n}" for n in range(300)]
    assert "other" not in text


def test_a_pairs_folded_events_are_printed(pair):
    open_case(pair, "wrong")
    assert "py_compile" in "\n".join(printed(pair))
