from contextlib import ExitStack

import pytest

from tests.support.browser import Page, start_browser
from tests.support.review import served

# The tests of one browser run in one process, so that it starts once.
BROWSERS = [
    pytest.param("chromium", marks=pytest.mark.xdist_group("chromium")),
    pytest.param("firefox", marks=[pytest.mark.xdist_group("firefox"), pytest.mark.slow]),
]


@pytest.fixture(scope="session", params=BROWSERS)
def browser(request, program, tmp_path_factory):
    downloads = tmp_path_factory.mktemp("downloads")
    with start_browser(request.param, program, downloads) as driver:
        yield Page(driver, downloads)


@pytest.fixture
def page(browser):
    """The browser. After the test, the page must have had no error, and all that it stored is removed."""
    yield browser
    errors = browser.errors()
    browser.forget_all()
    browser.driver.get("about:blank")
    assert errors is None


@pytest.fixture
def serve(page):
    """A function that serves a results folder, or a Source, and opens it as the reviewer Anna."""
    with ExitStack() as servers:

        def open_served(source):
            address = servers.enter_context(served(source))
            page.open(address)
            page.become("Anna")
            return address

        yield open_served


@pytest.fixture(params=[pytest.param("offline", marks=pytest.mark.slow), "served"])
def show(request, page, serve):
    """A function that opens a results folder's page, in each of its two forms."""

    def open_offline(folder):
        page.open((folder / "report.html").as_uri())

    open_page = serve if request.param == "served" else open_offline
    open_page.is_served = request.param == "served"
    return open_page
