"""Headless Chromium, on local files alone."""

import contextlib
import io

_QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@contextlib.contextmanager
def chromium(executable):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=_QUIET)


@contextlib.contextmanager
def opened(browser, path, fragment="", **options):
    """The report's page. Leaving it fails if it logged an error, broke its policy or asked for anything but itself."""
    faults = []
    with browser.new_context(**{"viewport": {"width": 1440, "height": 900}, "offline": True} | options) as context:
        page = context.new_page()
        page.set_default_timeout(20_000)
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("request", lambda request: request.url.startswith(path.as_uri()) or faults.append(request.url))
        page.goto(path.as_uri() + fragment)
        try:
            page.wait_for_selector("#matrix tbody tr")
            yield page
        finally:
            assert faults == []


def texts(page, selector):
    return [" ".join(text.split()) for text in page.locator(selector).all_inner_texts()]


def case_ids(page):
    return [label.rpartition(": ")[0] for label in attributes(page, "tbody .id button", "aria-label")]


def attributes(page, selector, name):
    return page.locator(selector).evaluate_all("(nodes, name) => nodes.map((node) => node.getAttribute(name))", name)


def row(case_id):
    return f"#matrix tbody tr:has(.id [aria-label^='{case_id}: '])"


def open_case(page, case_id, cell=None):
    page.locator(f"{row(case_id)} {'.id button' if cell is None else '.cell'}").nth(cell or 0).click()
    wait_for_case(page, case_id)


def wait_for_case(page, case_id):
    page.wait_for_selector(f"dialog[open] #case-id:text-is('{case_id}')")


def search(page, text, found):
    """Waits until the page says that it has `found`."""
    page.fill("#search", text)
    page.wait_for_selector(f"#found:text-is('{found}')")


def table(page, title):
    rows = page.locator(f".card:has(> h3:text-is('{title}')) tbody tr")
    return [line.locator("td").all_inner_texts() for line in rows.all()]


def printed_pages(pdf):
    """The text of each page."""
    from pypdf import PdfReader

    return [page.extract_text() for page in PdfReader(io.BytesIO(pdf)).pages]
