"""The main flows in Firefox. Playwright cannot drive a stock build, so these go through Selenium."""

import base64

import pytest

from tests.report.browser import printed_pages
from tests.support import need


@pytest.fixture(scope="module")
def firefox():
    executable, driver = need("TEST_FIREFOX", "Firefox"), need("TEST_GECKODRIVER", "geckodriver")
    from selenium import webdriver

    options = webdriver.FirefoxOptions()
    options.binary_location = executable
    options.add_argument("-headless")
    with webdriver.Firefox(options, webdriver.FirefoxService(driver)) as running:
        running.set_window_size(1440, 900)
        running.implicitly_wait(20)
        yield running


def find(firefox, selector):
    return firefox.find_element("css selector", selector)


def wait_for(firefox, selector, expected):
    from selenium.webdriver.support.wait import WebDriverWait

    def texts():
        return firefox.execute_script(
            "return [...document.querySelectorAll(arguments[0])].map((n) => n.textContent)", selector
        )

    WebDriverWait(firefox, 20, 0.05).until(lambda _: texts() == expected, f"{selector} never read {expected}")


def test_filter_search_open_reload_and_back(firefox, story):
    firefox.get((story.folder / "before.html").as_uri())
    find(firefox, ".chip.passed").click()
    find(firefox, "#search").send_keys("rejected by")
    wait_for(firefox, "tbody .id", ["✓broken"])
    find(firefox, ".cell").click()
    wait_for(firefox, "dialog[open] .faulty", ["def main(:"])
    firefox.refresh()
    wait_for(firefox, "dialog[open] .faulty", ["def main(:"])
    firefox.back()
    wait_for(firefox, "dialog[open]", [])
    assert find(firefox, "#search").get_property("value") == "rejected by"
    wait_for(firefox, "tfoot .id", ["1 of 7 cases"])


def test_a_pair_opens_side_by_side_and_the_keys_move_on(firefox, story):
    from selenium.webdriver import Keys

    firefox.get((story.folder / "pair.html").as_uri() + "#case=adder")
    find(firefox, "dialog[open] #timeline").send_keys("j")
    wait_for(firefox, ".parting + .moment .changed b", ["Write", "Compose"])
    a, b = (event.rect for event in firefox.find_elements("css selector", ".parting + .moment .event"))
    assert a["x"] + a["width"] < b["x"]
    find(firefox, "#timeline").send_keys(Keys.ESCAPE)
    wait_for(firefox, "tbody :focus", ["✓✗인사"])


def test_every_row_and_a_whole_case_are_printed(firefox, project, record):
    lines = "ctx.artifact('a.txt', chr(10).join(f'line{n}.' for n in range(200)))"
    record("range(120)", [lines, "ctx.verdict('check', expected='', actual=f\"row{case['id']}.\", passed=True)"])
    project.harness("report")
    for fragment, ready, word, count in (("", ".cell", "row", 120), ("#case=7", "dialog[open]", "line", 200)):
        firefox.get((project.folder / "report.html").as_uri() + fragment)
        find(firefox, ready)
        text = "\n".join(printed_pages(base64.b64decode(firefox.print_page())))
        assert [n for n in range(count) if f"{word}{n}." not in text] == []
