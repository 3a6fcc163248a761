"""`caption`: any number of photos or stored images, to standard output or to files."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

from captionplan.inference.caption_files import CaptionFile
from captionplan.inference.model import Model
from captionplan.inference.sheets import Entry
from captionplan.inference.sidecars import Sidecars
from captionplan.inference.subjects import Photos, Subjects
from captionplan.models.captions import Caption, Picture, PlanStep, all_regions
from captionplan.models.request import Request
from captionplan.runtime.errors import InputError, some
from captionplan.runtime.progress import say
from captionplan.runtime.storage import check_writable


class Destinations:
    """Making it writes nothing."""

    def __init__(
        self,
        photos: Mapping[str, Path],
        out: Path | None,
        sidecars: Sequence[str],
        skip_existing: bool,
        overwrite: bool,
    ) -> None:
        if skip_existing and overwrite:
            raise InputError("Give either --skip-existing or --overwrite, not both.")
        if (skip_existing or overwrite) and not (out or sidecars):
            raise InputError(
                "--skip-existing and --overwrite are for --out, --sidecar and --xmp. Add one of those."
            )
        if sidecars and not photos:
            raise InputError(
                "--sidecar and --xmp write beside photos, and stored images have none. Use --out."
            )
        self.file = CaptionFile(out, photos.values(), skip_existing, overwrite) if out else None
        self.sidecars = [Sidecars(photos, suffix, skip_existing, overwrite) for suffix in sidecars]
        wanted = [path for own in self.sidecars for path in own.wanted.values()]
        for folder in {path.parent for path in [*wanted, *filter(None, [out])]}:
            check_writable(folder)
        self.any = bool(out or sidecars)

    def lacks(self, image: str | int) -> bool:
        """Once it is open."""
        beside = any(image in own.wanted for own in self.sidecars)
        return not self.any or beside or bool(self.file and not self.file.has(image))

    def save(self, image: str | int, entries: list[Entry]) -> None:
        for own in self.sidecars:
            if image in own.wanted:
                own.save(str(image), entries[0]["caption"])
        if self.file and not self.file.has(image):
            self.file.add(entries)

    @contextmanager
    def open(self) -> Iterator[None]:
        with ExitStack() as stack:
            if self.file:
                stack.enter_context(self.file.open())
            for own in self.sidecars:
                stack.enter_context(own.open())
            yield


@dataclass(frozen=True)
class Captioned:
    """One image."""

    results: list[Caption]
    regions: list[PlanStep] | None  # all of its own, if they were asked for
    around: tuple[str, str] = ("", "")  # what goes before each caption, and after it

    def text(self, result: Caption) -> str:
        goes_on = self.around[1].lstrip().startswith(tuple(",;:.!?"))
        return (result.caption.removesuffix(".") if goes_on else result.caption).join(self.around)

    @property
    def entries(self) -> list[Entry]:
        listed = {} if self.regions is None else {"regions": list(map(asdict, self.regions))}
        return [result.as_json() | {"caption": self.text(result)} | listed for result in self.results]


@dataclass(frozen=True)
class Captioning:
    model: Model
    request: Request
    destinations: Destinations
    cased: bool = False
    list_regions: bool = False
    skip_bad: bool = False
    around: tuple[str, str] = ("", "")

    def __call__(self, subjects: Subjects) -> Iterator[Captioned]:
        """Each image's results are saved before they are yielded. A bad photo costs no other its caption."""
        model, unread = self.model, list[str]()
        with self.destinations.open():
            for predicted in model.predict(self._pictures(subjects, unread), self.request):
                results = list(map(model.cased, predicted.results)) if self.cased else predicted.results
                regions = all_regions(predicted.picture.regions, model.method.checkpoint.kind)
                captioned = Captioned(results, regions if self.list_regions else None, self.around)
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
