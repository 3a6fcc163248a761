"""Going through a whole album: the model's caption of every photo, and saving them with the corrections."""

import csv
import io
import time
from concurrent.futures import Executor
from pathlib import Path
from threading import Thread

from pydantic import BaseModel, Field

from captionplan.inference.caption_files import revise
from captionplan.inference.sidecars import FORMS, Form, sidecars_of
from captionplan.pages.live.album import Album, Entry
from captionplan.pages.live.studio import Steering, Studio, Written
from captionplan.runtime.errors import InputError
from captionplan.text.files import as_text_cell

QUIET_SECONDS = 1.0  # since a person's last request, before the models turn to the album


class Surveyed(BaseModel):
    done: int = Field(description="How many photos the default model has tried to caption.")
    photos: int
    unsure: list[str] = Field(description="The ids of those that it is unsure of.")


class Saved(BaseModel):
    written: int
    kept: int = Field(description="Sidecars that had someone else's caption, and were left as they were.")
    waiting: int = Field(description="Photos that have no caption yet.")
    faults: list[str] = Field(description="Why a sidecar, or a correction, was not saved.")


class Review:
    def __init__(self, studio: Studio, album: Album, models: Executor) -> None:
        self.studio, self.album, self.models = studio, album, models
        self.last_asked, self._thread = 0.0, Thread()
        self._made: dict[tuple[str, str], Written | None] = {}  # by model and photo
        self._saved: dict[Path, str] = {}  # the captions that were written to sidecars from here

    def go_on(self) -> Surveyed:
        """Caption the photos that are left, in the background, whenever nobody is waiting for the models."""
        entries = self.album.listed()
        left = [entry for entry in entries if self._key(entry) not in self._made]
        if left and not self._thread.is_alive():
            self._thread = Thread(target=self._survey, args=[left], daemon=True)
            self._thread.start()
        unsure = [entry.id for entry in entries if (made := self._made.get(self._key(entry))) and made.unsure]
        return Surveyed(done=len(entries) - len(left), photos=len(entries), unsure=unsure)

    def _key(self, entry: Entry) -> tuple[str, str]:
        return self.studio.models.models[0].name, entry.id

    def _survey(self, entries: list[Entry]) -> None:
        for entry in entries:
            while (pause := self.last_asked + QUIET_SECONDS - time.monotonic()) > 0:
                time.sleep(pause)
            key = self._key(entry)
            asked = Steering.model_validate({"photo": entry.id, "model": key[0]})
            try:
                work = self.models.submit(self.studio.captions, entry, asked)
            except RuntimeError:  # the server has stopped
                return
            # The page tells of a failure when that photo is opened.
            self._made[key] = None if work.cancelled() or work.exception() else work.result().captions[0]

    def _captions(self) -> dict[Entry, tuple[str, str]]:
        """A person's caption or else the model's, and whose it is."""
        corrections, found = self.album.corrections(), {}
        for entry in self.album.listed():
            if caption := corrections.get(str(entry.path)):
                found[entry] = caption, "corrected"
            elif made := self._made.get(self._key(entry)):
                found[entry] = made.cased, "unsure" if made.unsure else "model"
        return found

    def spreadsheet(self) -> bytes:
        captions, writer = self._captions(), csv.writer(written := io.StringIO(), lineterminator="\n")
        writer.writerow(["image", "caption", "source"])
        for entry in self.album.listed():
            caption, source = captions.get(entry, ("", ""))
            writer.writerow([self.album.cell(entry), as_text_cell(caption), source])
        return written.getvalue().encode("utf-8-sig")

    def save_sidecars(self, suffix: str) -> Saved:
        """Only a caption that was saved from here is ever replaced."""
        captions = {str(entry.path): own for entry, own in self._captions().items()}
        paths, faults = sidecars_of({name: Path(name) for name in captions}, suffix), []
        written = kept = 0
        for name, path in paths.items():
            caption, source = captions[name]
            try:
                is_ours = self._save(FORMS[suffix], path, caption)
            except (InputError, OSError) as error:
                faults.append(str(error))
                continue
            written, kept = written + is_ours, kept + (not is_ours)
            if source == "corrected" and not is_ours:
                faults.append(
                    f"Your caption is not in {path}. Empty the caption that is there, and save again."
                )
        return Saved(
            written=written, kept=kept, waiting=len(self.album.entries) - len(captions), faults=faults
        )

    def _save(self, form: Form, path: Path, caption: str) -> bool:
        """Whether the sidecar now has `caption`."""
        stored: str | None = None

        def filled(data: bytes) -> bytes:
            nonlocal stored
            stored = None  # `revise` calls again if someone saves meanwhile
            if form.caption_in(path, data) in ("", self._saved.get(path)):
                stored = form.caption_in(path, data := form.with_caption(path, data, caption))
            return data

        revise(path, filled)
        if stored is not None:
            self._saved[path] = stored
        return stored is not None
