"""Headless Chromium, on local files alone."""

import contextlib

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
