import pytest
from playwright.sync_api import expect

from tests.console.driving import chromium

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    """Playwright holds this thread's event loop, so it must be gone before another module's async tests."""
    with chromium() as launched:
        yield launched


@pytest.fixture
def page(browser):
    """Fails its test if a script throws, or if anything goes against the content security policy."""
    context = browser.new_context(viewport={"width": 1440, "height": 900}, reduced_motion="reduce")
    context.set_default_timeout(60_000)
    faults = []
    context.on("weberror", lambda fault: faults.append(fault.error.stack))
    context.on("console", lambda said: "Content Security Policy" in said.text and faults.append(said.text))
    yield context.new_page()
    context.close()
    assert not faults
