"""A caption in a file beside its photo: plain text, or XMP.

One is written only where, at that moment, there is none, or there is the very one that --overwrite was given
for. Which those are is stored, so the rule holds after a stop too.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from captionplan.data.readers.text_files import check_unshared, find_sidecars
from captionplan.inference import xmp
from captionplan.inference.caption_files import content_of, digest, place, revise
from captionplan.runtime.errors import InputError, some
from captionplan.runtime.progress import say
from captionplan.text.files import decoded, trimmed
from captionplan.vision.photos import is_unpacked

OLD = ".captionplan-overwrite"  # beside sidecars, with the digest of each that is yet to be replaced


class Form(NamedTuple):
    name: Callable[[Path], Path]  # of a new one, from its photo's
    caption_in: Callable[[Path, bytes], str]
    with_caption: Callable[[Path, bytes, str], bytes]


def _text(path: Path, data: bytes) -> str:
    try:
        text = decoded(path, data)[0] if data else ""
    except InputError:  # in an encoding that is not certain
        return repr(data)
    return text if any(map(trimmed, text.splitlines())) else ""


FORMS = {
    ".txt": Form(lambda photo: photo.with_suffix(".txt"), _text, lambda _, __, text: f"{text}\n".encode()),
    ".xmp": Form(
        lambda photo: photo.with_name(f"{photo.name}.xmp"),
        xmp.description,
        xmp.with_description,
    ),
}


def sidecars_of(photos: Mapping[str, Path], suffix: str) -> dict[str, Path]:
    """Each photo's, whether or not it is there yet. A photo that is named twice has one."""
    if any(map(is_unpacked, photos.values())):
        raise InputError("Those photos are inside a Parquet table, so nothing can go beside them. Use --out.")
    names = {place(photo): name for name, photo in reversed(list(photos.items()))}
    photos = {name: photos[name] for name in reversed(names.values())}
    existing = find_sidecars(photos, suffix, FORMS[suffix].caption_in)
    found = {name: existing.get(name) or FORMS[suffix].name(photo) for name, photo in photos.items()}
    check_unshared(found)
    check_unshared({name: path.resolve() for name, path in found.items()})
    return found


class Sidecars:
    def __init__(self, photos: Mapping[str, Path], suffix: str, carry_on: bool, overwrite: bool) -> None:
        self.suffix, self.form, self.all = suffix, FORMS[suffix], sidecars_of(photos, suffix)
        written = {
            path: digest(data)
            for path in self.all.values()
            if self.form.caption_in(path, data := content_of(path))
        }
        if written and not (carry_on or overwrite):
            raise InputError(
                f"{len(written)} of the photos already had a {suffix} file: {some(list(written))}. "
                "Add --skip-existing to leave those as they are, or --overwrite."
            )
        self.old = {
            path: own for path, own in written.items() if overwrite or content_of(_note(path)) == own.encode()
        }
        self.wanted = {
            name: path for name, path in self.all.items() if path in self.old or path not in written
        }
        self.to_note = overwrite

    def save(self, name: str, caption: str) -> None:
        if self.to_note:  # not sooner, so that a job that has saved none has changed nothing
            for path, own in self.old.items():
                _note(path).parent.mkdir(exist_ok=True)
                _note(path).write_text(own, encoding="utf-8")
            self.to_note = False
        path = self.wanted[name]

        def filled(data: bytes) -> bytes:
            kept = self.form.caption_in(path, data) and digest(data) != self.old.get(path)
            return data if kept else self.form.with_caption(path, data, caption)

        revise(path, filled)
        _note(path).unlink(missing_ok=True)
        self.old.pop(path, None)

    @contextmanager
    def open(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            if self.old and not self.to_note:
                say(
                    f"{len(self.old)} {self.suffix} files are yet to be replaced. Go on with --skip-existing."
                )
            raise
        else:
            if self.old:
                say(f"These got no new caption, and keep their old one: {some(list(self.old))}.")
            for path in self.all.values():
                if _note(path).exists():
                    _note(path).unlink(missing_ok=True)
        finally:
            for folder in {path.parent for path in self.all.values()}:
                with suppress(OSError):  # it is not there, or not empty
                    (folder / OLD).rmdir()


def _note(sidecar: Path) -> Path:
    return sidecar.parent / OLD / f"{sidecar.name}.old"
