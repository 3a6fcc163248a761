"""`caption`: any number of photos or stored images, to standard output or to files."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from captionplan.data.readers.text_files import check_unshared, find_sidecars
from captionplan.inference.caption_files import CaptionFile, content_of, digest, place, revise
from captionplan.inference.model import Model
from captionplan.inference.sheets import Entry
from captionplan.inference.subjects import Photos, Subjects
from captionplan.models.captions import Caption, Picture, PlanStep, all_regions
from captionplan.models.request import Request
from captionplan.runtime.errors import InputError, some
from captionplan.runtime.progress import say
from captionplan.runtime.storage import check_writable
from captionplan.text.files import decoded, trimmed

# Where `caption` saves its results as they come: a file, and a `.txt` beside each photo.
# Both keep one rule. A caption is written only where, at that moment, there is none, or there is the very
# one that --overwrite was given for. Which those are is stored, so the rule holds after a stop too.

OLD = ".captionplan-overwrite"  # beside sidecars, with the digest of each that is yet to be replaced


class Destinations:
    """Making it writes nothing."""

    def __init__(
        self,
        photos: Mapping[str, Path],
        out: Path | None,
        sidecar: bool,
        skip_existing: bool,
        overwrite: bool,
    ) -> None:
        if skip_existing and overwrite:
            raise InputError("Give either --skip-existing or --overwrite, not both.")
        if (skip_existing or overwrite) and not (out or sidecar):
            raise InputError("--skip-existing and --overwrite are for --out and --sidecar. Add one of those.")
        if sidecar and not photos:
            raise InputError("--sidecar writes beside photos, and stored images have none. Use --out.")
        self.file = CaptionFile(out, photos.values(), skip_existing, overwrite) if out else None
        self.sidecars = Sidecars(photos if sidecar else {}, skip_existing, overwrite)
        for folder in {path.parent for path in [*self.sidecars.wanted.values(), *filter(None, [out])]}:
            check_writable(folder)
        self.any = bool(out or sidecar)

    def lacks(self, image: str | int) -> bool:
        """Once it is open."""
        return not self.any or image in self.sidecars.wanted or bool(self.file and not self.file.has(image))

    def save(self, image: str | int, entries: list[Entry]) -> None:
        if image in self.sidecars.wanted:
            self.sidecars.save(str(image), entries[0]["caption"])
        if self.file and not self.file.has(image):
            self.file.add(entries)

    @contextmanager
    def open(self) -> Iterator[None]:
        with ExitStack() as stack:
            if self.file:
                stack.enter_context(self.file.open())
            stack.enter_context(self.sidecars.open())
            yield


class Sidecars:
    def __init__(self, photos: Mapping[str, Path], carry_on: bool, overwrite: bool) -> None:
        names = {place(photo): name for name, photo in reversed(list(photos.items()))}
        photos = {name: photos[name] for name in reversed(names.values())}
        existing = find_sidecars(photos)
        self.all = {name: existing.get(name, photo.with_suffix(".txt")) for name, photo in photos.items()}
        check_unshared(self.all)
        check_unshared({name: path.resolve() for name, path in self.all.items()})
        written = {
            path: digest(data) for path in existing.values() if _has_text(path, data := content_of(path))
        }
        if written and not (carry_on or overwrite):
            raise InputError(
                f"{len(written)} of the photos already had a .txt file: {some(list(written))}. "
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
            kept = _has_text(path, data) and digest(data) != self.old.get(path)
            return data if kept else f"{caption}\n".encode()

        revise(path, filled)
        _note(path).unlink(missing_ok=True)
        self.old.pop(path, None)

    @contextmanager
    def open(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            if self.old and not self.to_note:
                say(f"{len(self.old)} .txt files are yet to be replaced. Go on with --skip-existing.")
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


def _has_text(path: Path, data: bytes) -> bool:
    try:
        return bool(data) and any(map(trimmed, decoded(path, data)[0].splitlines()))
    except InputError:  # in an encoding that is not certain
        return True


@dataclass(frozen=True)
class Captioned:
    """One image."""

    results: list[Caption]
    regions: list[PlanStep] | None  # all of its own, if they were asked for

    @property
    def entries(self) -> list[Entry]:
        listed = {} if self.regions is None else {"regions": list(map(asdict, self.regions))}
        return [result.as_json() | listed for result in self.results]


@dataclass(frozen=True)
class Captioning:
    model: Model
    request: Request
    destinations: Destinations
    cased: bool = False
    list_regions: bool = False
    skip_bad: bool = False

    def __call__(self, subjects: Subjects) -> Iterator[Captioned]:
        """Each image's results are saved before they are yielded. A bad photo costs no other its caption."""
        model, unread = self.model, list[str]()
        with self.destinations.open():
            for predicted in model.predict(self._pictures(subjects, unread), self.request):
                results = list(map(model.cased, predicted.results)) if self.cased else predicted.results
                regions = all_regions(predicted.picture.regions, model.method.checkpoint.kind)
                captioned = Captioned(results, regions if self.list_regions else None)
                self.destinations.save(predicted.picture.id, captioned.entries)
                yield captioned
            if unread and not self.skip_bad:
                raise InputError(f"Could not read {some(unread)}. Add --skip-bad to go on regardless.")

    def _pictures(self, subjects: Subjects, unread: list[str]) -> Iterator[Picture]:
        """At the end, `unread` has gained the photos that it had to skip."""
        lacks = self.destinations.lacks
        if not isinstance(subjects, Photos):
            yield from (picture for picture in subjects.pictures(self.model) if lacks(picture.id))
            return
        photos = {name: path for name, path in subjects.photos.items() if lacks(name)}
        if done := len(subjects) - len(photos):
            say(f"Keeping the captions of {done} of the {len(subjects)} photos.")
        waiting = dict(photos)
        for picture in self.model.read(photos, self.skip_bad or len(subjects) > 1):
            del waiting[str(picture.id)]
            yield picture
        if len(waiting) == len(subjects):
            raise InputError("None of the photos can be read.")
        unread += waiting
