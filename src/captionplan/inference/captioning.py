"""`caption`: any number of photos or stored images, to standard output or to files."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass

from captionplan.errors import InputError, some
from captionplan.inference.predictor import Model
from captionplan.inference.saving import Destinations
from captionplan.inference.sheets import Entry
from captionplan.inference.subjects import Photos, Subjects
from captionplan.methods.captions import Caption, Picture
from captionplan.methods.request import Request
from captionplan.methods.steps import PlanStep, all_regions
from captionplan.progress import say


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
