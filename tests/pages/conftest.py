import threading
from contextlib import ExitStack, contextmanager

import pytest
import uvicorn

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
