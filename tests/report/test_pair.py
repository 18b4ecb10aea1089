"""Reading a comparison in a browser."""

import pytest

from tests.report.browser import case_ids, open_case, row, table, texts


def test_it_leads_with_what_the_diff_found(pair, story):
    printed = story.spawn("diff", "before", "after", expect=1).stdout
    counts, *findings = texts(pair, ".finding p")
    assert counts.startswith("2 regressed, 1 fixed, 0 still failing, 7 unchanged")
    assert f"Regression: {counts}" in printed
    assert findings
    assert all(line in printed for line in findings)
    assert len(texts(pair, ".run .answered.scripted")) == 2


@pytest.mark.parametrize("size", [(1440, 900), (390, 844)])
def test_the_first_screen_says_why(view, story, size):
    page = view(story.folder / "pair.html", viewport=dict(zip(("width", "height"), size, strict=True)))
    assert texts(page, ".why li") == [
        "drift in the model in 2 cases: 1 regressed, 1 fixed",
        "prompt changed in 1 case: 1 regressed, 0 fixed",
        "setting verb: Write → Compose",
    ]
    box = page.locator(".why").bounding_box()
    assert box["y"] + box["height"] < size[1]


def test_on_a_phone_the_runs_stand_one_above_the_other(view, story):
    page = view(story.folder / "pair.html", "#case=인사", viewport={"width": 390, "height": 844})
    page.wait_for_selector(".parting")
    a, b = (event.bounding_box() for event in page.locator(".parting + .moment .event").all())
    assert a["y"] + a["height"] <= b["y"]
    assert a["width"] == b["width"] > 350
    assert texts(page, ".parting + .moment .whose:visible") == ["A", "B"]


def test_changed_cells_show_both_runs_and_a_blocked_one_is_no_regression(pair):
    assert case_ids(pair)[:2] == ["adder", "인사"]
    assert texts(pair, f"{row('adder')} .cell") == ["✓yes", "✓→✗no"]
    assert texts(pair, f"{row('wrong')} .cell.fixed") == ["✗→✓yes"]
    assert texts(pair, f"{row('down')} .cell.not_comparable") == ["?", "?"]
    pair.click(".chip.regressed")
    assert case_ids(pair) == ["adder", "인사"]
    pair.select_option("[aria-label=cause]", "prompt changed")
    assert case_ids(pair) == ["인사"]


def test_the_runs_show_side_by_side_from_where_they_part(pair):
    open_case(pair, "인사")
    assert texts(pair, ".parting strong") == ["prompt changed"]
    assert texts(pair, ".parting + .moment .changed b") == ["Write", "Compose"]
    a, b = (event.bounding_box() for event in pair.locator(".parting + .moment .event").all())
    assert a["y"] == b["y"]
    assert a["x"] + a["width"] < b["x"]


def test_what_came_before_the_parting_is_folded(pair):
    open_case(pair, "wrong")
    assert texts(pair, ".alike > summary") == ["5 events alike in both runs"]
    assert texts(pair, ".parting + .moment .changed") == ["no", "yes"]
    assert not pair.is_visible(".alike .event")
    pair.locator("#outline button").first.click()
    assert pair.is_visible(".alike .event")


def test_causes_and_the_suites_comparison_and_summaries_are_there(pair):
    assert table(pair, "Causes") == [["drift in the model", "2", "1", "1"], ["prompt changed", "1", "1", "0"]]
    assert "+ Compose a script on 인사." in texts(pair, ".patch .passed")
    assert table(pair, "Sides") == [table(pair, "Run")[0][1:]]
    assert texts(pair, "#summary h3") == ["Rejections (A)", "Rejections (B)"]
    assert table(pair, "Settings") == [["verb", "Write", "Compose"]]
