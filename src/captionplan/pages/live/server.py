"""`serve`: the routes, and the server that answers them."""

import asyncio
import socket
import time
import webbrowser
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from threading import Thread
from typing import Annotated, Any, Literal, TypeVar

import uvicorn
from fastapi import FastAPI, HTTPException, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles

from captionplan import __version__
from captionplan.models.request import own_names
from captionplan.pages.cards import as_jpeg
from captionplan.pages.live.album import Album, ChangedElsewhere, Entry, TooLarge
from captionplan.pages.live.guard import UPLOADS, Guard, is_loopback
from captionplan.pages.live.review import Review, Saved, Surveyed
from captionplan.pages.live.studio import (
    Captions,
    Change,
    Clash,
    Correction,
    Models,
    PhotoInfo,
    Place,
    Refusal,
    Steering,
    Step,
    Studio,
)
from captionplan.pages.live.teaching import Lesson, Teaching
from captionplan.runtime.errors import InputError
from captionplan.runtime.progress import say
from captionplan.vision.photos import gather_photos, read_photo

# The routes. Their docstrings go into /openapi.json.

T = TypeVar("T")

SHOWN_SIDE, LESSON = 1200, "/api/teaching"
REFUSALS: dict[int | str, dict[str, Any]] = {"4XX": {"model": Refusal, "description": "A refusal"}}
BINARY = {"schema": {"type": "string", "format": "binary"}}


def make_app(studio: Studio, album: Album, host: str) -> FastAPI:
    # FastAPI's own pages of documentation would load scripts from the network.
    app = FastAPI(title="captionplan", version=__version__, docs_url=None, redoc_url=None, responses=REFUSALS)
    app.add_middleware(Guard, host=host)
    for fault in (InputError, RequestValidationError, OSError):
        app.add_exception_handler(fault, _refuse)
    # One queue for the models, and one for decoding photos, which bounds the memory that many users take.
    models, decoding = ThreadPoolExecutor(1), ThreadPoolExecutor(1)

    review, teaching = Review(studio, album, models), Teaching(studio, album)
    app.router.on_shutdown.extend([teaching.cancel, partial(models.shutdown, wait=False)])

    async def in_turn(queue: ThreadPoolExecutor, work: Callable[..., T], *arguments: Any) -> T:
        review.last_asked = time.monotonic()
        result = await asyncio.wrap_future(queue.submit(work, *arguments))
        review.last_asked = time.monotonic()
        return result

    def entry_of(photo: str) -> Entry:
        if photo not in album.entries:
            raise HTTPException(404, "There is no photo with that id. GET /api/photos lists them.")
        return album.entries[photo]

    def described(entries: list[Entry]) -> list[PhotoInfo]:
        corrections = album.corrections()
        return [PhotoInfo(id=e.id, name=e.name, correction=corrections.get(str(e.path), "")) for e in entries]

    @app.get("/api/models")
    def list_models() -> Models:
        """The models, and what each can be steered by."""
        return studio.models.model_copy(update={"finetune": album.finetune_command(studio.start)})

    @app.get(UPLOADS)
    def list_photos() -> list[PhotoInfo]:
        """The photos that were named on the command line, and then those that were added."""
        return described(album.listed())

    @app.post(UPLOADS, openapi_extra={"requestBody": {"content": {"application/octet-stream": BINARY}}})
    async def add_photo(request: Request, name: Annotated[str, Query(max_length=1000)]) -> PhotoInfo:
        """Add a photo. The body is the file itself, and `name` is its file name."""
        return described([await in_turn(decoding, album.add, name, await request.body())])[0]

    @app.get(
        UPLOADS + "/{photo}", response_class=Response, responses={200: {"content": {"image/jpeg": BINARY}}}
    )
    async def show_photo(photo: str) -> Response:
        """The photo as the models see it: upright, and as a JPEG of at most 1,200 pixels a side."""
        return Response(await in_turn(decoding, _as_jpeg, entry_of(photo).path), media_type="image/jpeg")

    @app.post("/api/captions")
    async def write_captions(asked: Steering) -> Captions:
        """Caption a photo, under the model's own plan or under yours."""
        return await in_turn(models, studio.captions, entry_of(asked.photo), asked)

    @app.post("/api/things")
    async def things_at(place: Place) -> list[Step]:
        """What is at a place in a photo, likeliest first. Each can be a step of a plan."""
        return await in_turn(models, studio.things_at, entry_of(place.photo), place)

    @app.put(UPLOADS + "/{photo}/correction", responses={409: {"model": Clash}})
    def correct(photo: str, change: Change) -> Correction:
        """Store a person's caption for a photo."""
        return Correction(caption=album.correct(entry_of(photo), change.caption, change.replaces))

    @app.get("/api/corrections.csv", response_class=Response, responses={200: {"content": {"text/csv": {}}}})
    def download_corrections() -> Response:
        """The corrections, as `captionplan finetune --captions` reads them."""
        saved_as = {"Content-Disposition": 'attachment; filename="corrections.csv"'}
        return Response(album.spreadsheet(), headers=saved_as, media_type="text/csv")

    @app.post("/api/review")
    def survey() -> Surveyed:
        """Have the default model caption every photo in the background, and say how far it is."""
        return review.go_on()

    @app.get("/api/captions.csv", response_class=Response, responses={200: {"content": {"text/csv": {}}}})
    def download_captions() -> Response:
        """Every photo's correction, or else the caption that the review has given it."""
        saved_as = {"Content-Disposition": 'attachment; filename="captions.csv"'}
        return Response(review.spreadsheet(), headers=saved_as, media_type="text/csv")

    @app.post("/api/sidecars/{form}")
    def save_sidecars(form: Literal["txt", "xmp"]) -> Saved:
        """Save the same captions beside the photos. One that was not saved from here is never replaced."""
        if not is_loopback(host):
            raise InputError(
                "Others can reach this server, so it writes nothing beside the photos. Download the CSV."
            )
        return review.save_sidecars(f".{form}")

    @app.post(LESSON)
    def teach() -> Lesson:
        """Fine-tune the first model on the corrections. If that succeeds, the result becomes the default."""
        return teaching.begin()

    @app.get(LESSON)
    def lesson() -> Lesson:
        """How the latest teaching is going."""
        return teaching.lesson

    @app.delete(LESSON)
    def cancel_teaching() -> Lesson:
        """Stop it, and keep the model as it was."""
        return teaching.cancel()

    app.mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True))
    return app


def _refuse(_: Request, error: Exception) -> Response:
    if isinstance(error, ChangedElsewhere):
        return JSONResponse(Clash(detail=str(error), stored=error.stored).model_dump(), 409)
    if isinstance(error, RequestValidationError):
        fault = error.errors()[0]
        status, reason = 422, f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}."
    elif isinstance(error, OSError):
        status, reason = 507, f"The server could not use {error.filename or 'its disk'}: {error.strerror}."
    else:
        status, reason = 413 if isinstance(error, TooLarge) else 400, str(error)
    return JSONResponse({"detail": reason.encode(errors="replace").decode()}, status)


def _as_jpeg(path: Path) -> bytes:
    return as_jpeg(read_photo(path), SHOWN_SIDE, quality=88)


# `serve`: take the port, load the models, and answer until Ctrl-C.


def serve(
    photos: Sequence[Path],
    runs: Sequence[Path],
    host: str,
    port: int,
    keep: Path,
    browse: bool,
    words: Path | None = None,
) -> None:
    album = Album(gather_photos(photos), keep)
    with listen(host, port) as listening:
        app = make_app(Studio(runs, own_names(words or ())), album, host)
        shown = "localhost" if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
        address = f"http://{shown}:{listening.getsockname()[1]}/"
        if not is_loopback(host):
            say("Warning: there is no password. Anyone who can reach this port can see and add photos.")
        say(f"Corrections and added photos are kept in {keep}. Ctrl-C stops the server.")
        print(address, flush=True)
        if browse:
            Thread(target=webbrowser.open, args=[address], daemon=True).start()
        with suppress(KeyboardInterrupt):
            uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listening])


def listen(host: str, port: int) -> socket.socket:
    try:
        listening = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. Choose another --port or --host."
        ) from error
    listening.setsockopt(
        socket.IPPROTO_TCP, socket.TCP_NODELAY, True
    )  # or each answer waits 40 ms for its body
    return listening
