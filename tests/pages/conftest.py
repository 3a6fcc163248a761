import threading
from contextlib import ExitStack, contextmanager

import pytest
import uvicorn
from playwright.sync_api import expect

from captionplan.pages.live.album import Album
from captionplan.pages.live.server import listen, make_app
from captionplan.pages.live.studio import Studio
from captionplan.vision.photos import gather_photos


@contextmanager
def _running(app):
    with listen("127.0.0.1", 0) as listening:
        server = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
        thread = threading.Thread(target=server.run, args=[[listening]])
        thread.start()
        try:
            yield f"http://127.0.0.1:{listening.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture
def start(painter, tmp_path):
    """Starts a real server on the loopback address, and gives its URL. All of a test's share one --keep."""
    with ExitStack() as servers:

        def run(photos=(painter / "photos",), runs=(painter / "run",)):
            album = Album(gather_photos(photos), tmp_path / "kept")
            return servers.enter_context(_running(make_app(Studio(runs), album, "127.0.0.1")))

        yield run


@pytest.fixture
def browse(browser):
    """The test fails if the page asks anything of another server, or its script does."""
    page, faults = browser.new_context(viewport={"width": 375, "height": 700}).new_page(), []
    page.on("pageerror", lambda error: faults.append(error))

    def go(address):
        page.on("request", lambda request: request.url.startswith(address) or faults.append(request.url))
        page.goto(address)
        return page

    yield go
    page.context.close()
    assert not faults


@pytest.fixture
def address(start, painter):
    return start([painter / "photos" / name for name in ("red0.png", "red1.png")])


@pytest.fixture
def page(browse, address):
    page = browse(address)
    expect(page.locator(".caption")).to_contain_text("dog")
    return page
