"""The photos that the server may read, and the corrections that people have given them."""

import csv
import io
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from pathlib import Path

from PIL import Image

from captionplan.runtime.errors import InputError
from captionplan.runtime.storage import Format, fingerprint, turn, written_whole
from captionplan.text.files import as_text_cell
from captionplan.vision.ids import PHOTO_SUFFIXES
from captionplan.vision.photos import find_photos, is_unpacked, read_photo

FORMAT = Format("corrections", 1)
MOST_MEGAPIXELS = 110  # of a photo that is added on the page
MOST_NAME_BYTES = 180


class TooLarge(InputError):
    pass


class ChangedElsewhere(InputError):
    def __init__(self, stored: str) -> None:
        super().__init__("Its caption was changed elsewhere. To replace that, give it among `replaces`.")
        self.stored = stored


@dataclass(frozen=True)
class Entry:
    name: str  # as the command line gave it, or an added photo's file name
    path: Path  # absolute, but with its links, so that it ends in the name's folders

    @cached_property
    def id(self) -> str:
        return fingerprint(str(self.path))


class Album:
    """`folder` is made at the first correction or added photo. Several servers may share it."""

    def __init__(self, photos: Mapping[str, Path], folder: Path) -> None:
        if folder.exists() and not folder.is_dir():
            raise InputError(f"{folder} is a file. Give --keep a folder.")
        self.file, self.added = folder / "corrections.json", folder / "photos"
        self._lock = folder / ".lock"
        if any(map(is_unpacked, photos.values())):
            raise InputError(
                "Corrections are kept by each photo's file, and those of a Parquet table have none."
            )
        self.entries: dict[str, Entry] = {}
        for name, path in photos.items():
            self._enter(name, path)
        self.listed()
        self.corrections()  # a damaged file is refused before anything can replace it

    def listed(self) -> list[Entry]:
        """With the photos that were added on an earlier visit, or through another server."""
        if any(map(_is_photo, self.added.glob("[!.]*"))):
            for name, path in find_photos(self.added).items():
                self._enter(name, path)
        return list(self.entries.values())

    def _enter(self, name: str, path: Path) -> Entry:
        entry = Entry(name.encode(errors="replace").decode(), Path(os.path.abspath(path)))  # noqa: PTH100
        return self.entries.setdefault(entry.id, entry)

    def corrections(self) -> dict[str, str]:
        """By path, for photos of earlier visits too."""
        captions = FORMAT.read_json(self.file).get("captions") if self.file.exists() else {}
        if not (isinstance(captions, dict) and all(isinstance(text, str) for text in captions.values())):
            raise InputError(f"{self.file} is damaged. Restore it, or choose another --keep.")
        return captions

    def correct(self, entry: Entry, caption: str, replaces: Sequence[str] | None = None) -> str:
        """With `replaces`, only if the stored caption is one of those."""
        caption = _tidied(caption)
        with turn(self._lock):
            captions = self.corrections()
            stored = captions.get(str(entry.path), "")
            if replaces is not None and _tidied(stored) not in map(_tidied, [caption, *replaces]):
                raise ChangedElsewhere(stored)
            captions[str(entry.path)] = caption
            FORMAT.write_json(
                self.file, {"captions": {path: text for path, text in captions.items() if text}}
            )
        return caption

    def add(self, name: str, content: bytes) -> Entry:
        """Under its own name if that is free, or if the file there is the same."""
        wanted = _file_name(name)
        _check_photo(name, content)
        self.added.mkdir(parents=True, exist_ok=True)
        with turn(self._lock):
            names = (wanted.with_stem(f"{wanted.stem} ({n})") if n > 1 else wanted for n in count(1))
            paths = (self.added / own for own in names)
            path = next(path for path in paths if not path.exists() or path.read_bytes() == content)
            with written_whole(path) as temporary:
                temporary.write_bytes(content)
            return self._enter(path.name, path)

    def spreadsheet(self) -> bytes:
        """The open photos' corrections, as `finetune` reads them. Excel needs the byte order mark."""
        corrections, writer = self.corrections(), csv.writer(written := io.StringIO(), lineterminator="\n")
        writer.writerow(["image", "caption"])
        for entry in self.listed():
            if caption := corrections.get(str(entry.path)):
                writer.writerow([self.cell(entry), as_text_cell(caption)])
        return written.getvalue().encode("utf-8-sig")

    def cell(self, entry: Entry) -> str:
        name = self._from_here(entry)
        return name if as_text_cell(name) == name else f"./{name}"

    def finetune_command(self, start: Path | None) -> str:
        """`finetune` finds the spreadsheet's photos by their paths, so any one folder of them will do."""
        entries, corrections = self.listed(), self.corrections()
        corrected = [entry for entry in entries if str(entry.path) in corrections]
        folders = [Path(self._from_here(entry)).parent for entry in corrected or entries]
        folder = min(folders, key=lambda own: len(own.absolute().parts), default=self.added)
        outs = (Path("runs", f"mine-{n}" if n > 1 else "mine") for n in count(1))
        out = next(own for own in outs if not own.exists())
        words = [_argument(folder), "--captions", "corrections.csv", "--out", str(out)]
        return shlex.join(
            ["captionplan", "finetune", *words, *(["--from", _argument(start)] if start else [])]
        )

    def _from_here(self, entry: Entry) -> str:
        """Its path from the working folder. A bare name could be taken for another photo's."""
        is_added = os.path.abspath(self.added / entry.name) == str(entry.path)  # noqa: PTH100
        name = (self.added / entry.name).as_posix() if is_added else entry.name
        return name if "/" in name else f"./{name}"


def _argument(path: Path) -> str:
    return f"./{path}" if str(path).startswith("-") else str(path)


def _tidied(caption: str) -> str:
    return " ".join(caption.encode(errors="replace").decode().replace("\0", "").split())


def _is_photo(path: Path) -> bool:
    return path.suffix.lower() in PHOTO_SUFFIXES


def _file_name(name: str) -> Path:
    """Its last part alone, so that it cannot lead out of the folder."""
    plain = Path("".join(filter(str.isprintable, re.split(r"[/\\]", name)[-1])).lstrip(". "))
    if not _is_photo(plain):
        raise InputError(
            f"{name} is not named as a photo is. Its name must end in {' '.join(PHOTO_SUFFIXES)}."
        )
    return plain.with_stem(plain.stem.encode()[:MOST_NAME_BYTES].decode(errors="ignore"))


def _check_photo(name: str, content: bytes) -> None:
    too_large = TooLarge(f"{name} has over {MOST_MEGAPIXELS} megapixels. Make a smaller copy, and add that.")
    try:
        photo = Image.open(io.BytesIO(content))
    except Image.DecompressionBombError as error:
        raise too_large from error
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise InputError(f"{name} is not a readable photo.") from error
    if photo.width * photo.height > MOST_MEGAPIXELS * 1_000_000:
        raise too_large
    try:
        read_photo(photo)
    except InputError as error:
        raise InputError(f"{name} is damaged or cut short.") from error
