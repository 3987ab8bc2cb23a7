import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from support.waiting import DEADLINE_SECONDS

from .driver import Console

expect.set_options(timeout=DEADLINE_SECONDS * 1000)


# Playwright runs an event loop in this thread, so it must be gone before other folders' tests.
@pytest.fixture(scope="package")
def browser():
    executable = shutil.which("chromium")
    assert executable, "Chromium is missing: run tests/clients/install"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable)


@pytest.fixture
def visitor(browser, api):
    """A browser that has not logged in. The test fails if the page reports an error."""
    context = browser.new_context(viewport={"width": 1100, "height": 800})
    context.set_default_timeout(DEADLINE_SECONDS * 1000)
    console = Console(context.new_page(), api.port)
    yield console
    context.close()
    assert console.errors == []


@pytest.fixture
def console(visitor):
    """The console, with the administrator's cookie. No view is open yet."""
    visitor.take_cookie("guest")
    return visitor
