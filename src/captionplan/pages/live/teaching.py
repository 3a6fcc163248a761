"""Teach: `finetune` on the corrections, in a process of its own, while the page goes on captioning."""

import os
import re
import shutil
import subprocess
import sys
from itertools import count
from pathlib import Path
from threading import Lock, Thread
from typing import Literal

from pydantic import BaseModel, Field

from captionplan.data.own_photos import FEWEST_PHOTOS
from captionplan.inference.model import Model
from captionplan.pages.live.album import Album
from captionplan.pages.live.studio import Studio
from captionplan.runtime.errors import InputError
from captionplan.runtime.plugins import current_trust, trusting
from captionplan.training.finetune import DATA, TRAINING


class Lesson(BaseModel):
    state: Literal["idle", "running", "done", "failed", "cancelled"] = "idle"
    message: str = ""
    model: str | None = Field(default=None, description="The tuned one, which is then the default.")


class Teaching:
    """Each lesson starts from the server's first model, and has all of the corrections."""

    def __init__(self, studio: Studio, album: Album) -> None:
        self.studio, self.album, self.lesson = studio, album, Lesson()
        self._child: subprocess.Popen[str] | None = None
        self._lock, self._trust = Lock(), current_trust()

    def begin(self) -> Lesson:
        with self._lock:
            if self._child:
                raise InputError("It is being taught already. Wait for that, or cancel it.")
            corrections = self.album.corrections()
            entries = [entry for entry in self.album.listed() if str(entry.path) in corrections]
            if len(entries) < FEWEST_PHOTOS:
                raise InputError(
                    f"Write captions for {FEWEST_PHOTOS} photos or more first. There are {len(entries)}."
                )
            out = next(
                own for n in count(1) if not (own := self.album.file.with_name(f"taught-{n}")).exists()
            )
            (photos := out / "photos").mkdir(parents=True)
            for entry in entries:
                (photos / f"{entry.id}{entry.path.suffix}").symlink_to(entry.path)
                (photos / f"{entry.id}.txt").write_text(corrections[str(entry.path)], encoding="utf-8")
            start = [f"--from={self.studio.start}"] if self.studio.start else []
            command = ["finetune", str(photos.absolute()), f"--out={out}", "--skip-bad", *start]
            self._child = subprocess.Popen(
                [sys.executable, "-m", "captionplan", *command, *["--trust-code"] * self._trust.everything],
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                text=True,
                # Half of the cores are left to the page.
                env={"OMP_NUM_THREADS": str(max(1, (os.cpu_count() or 1) // 2))} | dict(os.environ),
            )
            self.lesson = Lesson(state="running", message=f"Reading {len(entries)} photos.")
            Thread(target=self._follow, args=[self._child, out], daemon=True).start()
            return self.lesson

    def cancel(self) -> Lesson:
        with self._lock:
            if self._child and self.lesson.state == "running":
                self.lesson = Lesson(state="cancelled", message="Cancelled. The model is as it was.")
                self._child.kill()
            return self.lesson

    def _follow(self, child: subprocess.Popen[str], out: Path) -> None:
        last, is_harmful = "", False
        with child:
            for last in filter(None, map(str.strip, child.stderr or ())):
                if step := re.match(r"(\w+) (\d+)/(\d+) ", last):
                    with self._lock:
                        if self.lesson.state == "running":
                            self.lesson.message = f"Teaching the {step[1]}: round {step[2]} of {step[3]}."
        model = None
        try:
            if child.returncode == 0:
                with trusting(self._trust):
                    model = Model(out)
                is_harmful = model.method.checkpoint.id == self.studio.first.method.checkpoint.id
            elif child.returncode < 0:
                last = "It was stopped, as happens when memory runs out. Close other programs, and try again."
        except Exception as error:  # or else the page would wait for ever
            last = str(error)
        with self._lock:
            if self.lesson.state == "running" and model and not is_harmful:
                self.studio.adopt(model)
                self.lesson = Lesson(
                    state="done",
                    message=f"Taught. The new model is in use, and is kept in {out}.",
                    model=model.name,
                )
            elif self.lesson.state == "running":
                why = (
                    "It did worse on photos that were held out."
                    if is_harmful
                    else last.removeprefix("captionplan: ")
                )
                self.lesson = Lesson(
                    state="failed", message=f"Teaching failed, and the model is as it was. {why}"
                )
            for part in ("photos", DATA, TRAINING) if self.lesson.state == "done" else ("",):
                shutil.rmtree(out / part, ignore_errors=True)
            self._child = None
