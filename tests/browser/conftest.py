import shutil

import pytest
from jupyter_front_end import PATIENCE_MS, jupyter_server
from playwright.sync_api import sync_playwright


# Not for the whole session: while Playwright runs it holds this thread's event loop, which other tests need.
@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("the browser tests need chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def page(browser):
    with browser.new_context(viewport={"width": 1280, "height": 1000}) as context:
        context.set_default_timeout(PATIENCE_MS)
        yield context.new_page()


@pytest.fixture(scope="module")
def server(browser, tmp_path_factory):
    """Asks for `browser` so that no server is started for tests that skip."""
    with jupyter_server(tmp_path_factory.mktemp("jupyter")) as running:
        yield running
