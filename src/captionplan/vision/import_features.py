"""`import`: other tools' feature files to features.h5, in one pass and one image at a time."""

import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from captionplan.runtime.errors import InputError
from captionplan.runtime.progress import say, track
from captionplan.runtime.storage import check_features_out
from captionplan.vision.features import write_features
from captionplan.vision.image import NO_LABEL, FeatureKind, ImageFeatures
from captionplan.vision.importers.oscar import GEOMETRY
from captionplan.vision.importers.recognise import open_sources
from captionplan.vision.importers.source import WIDTH_AXES, BadRow, Entry, Names, Source, read_vocabulary

FAULTS_SHOWN = 20
ROWS_THAT_SET_THE_WIDTH = 5


class _Row(NamedTuple):
    image: ImageFeatures
    place: str
    source: Path
    has_boxes: bool

    @property
    def width(self) -> int:
        return self.image.features.shape[1]

    @property
    def contents(self) -> str:
        parts = {"objects": self.image.object_ids.size, "attributes": self.image.attribute_ids.size}
        held = [name for name, there in ({"boxes": self.has_boxes} | parts).items() if there]
        return f"{', '.join(held) or 'no boxes'} and {self.image.object_ids.shape[1]} labels a region"

    def __str__(self) -> str:
        return f"{self.place}, image {self.image.id}"


def import_features(
    paths: Sequence[Path],
    out: Path,
    objects: Path | None = None,
    attributes: Path | None = None,
    skip_bad: bool = False,
    overwrite: bool = False,
    ids: Path | None = None,
    width_axis: str | None = None,
) -> None:
    if (width_axis := width_axis and width_axis.lower()) not in (None, *WIDTH_AXES):
        raise InputError(f"--width-axis is first or last, not {width_axis!r}.")
    check_features_out(out, overwrite)
    names = Names(
        read_vocabulary(objects, "objects") if objects else [],
        read_vocabulary(attributes, "attributes") if attributes else [],
    )
    sources = open_sources(paths, names, ids, width_axis)
    if out.exists() and any(out.samefile(source.path) for source in sources):
        raise InputError(f"{out} is one of the sources. Choose another --out.")
    job = _Import(skip_bad)
    rows = job.rows(sources)
    if (first := next(rows, None)) is None:
        raise InputError(f"No image in {paths[0]} could be read, so nothing was written.")
    image = first.image
    for option, given, classes in (
        ("objects", objects, image.object_ids),
        ("attributes", attributes, image.attribute_ids),
    ):
        if given and not classes.size:
            say(f"--{option} is not used, since {first.source} has no such class ids.")
    # Oscar's reader goes on adding to `names.objects`, and the kind is written last.
    kind = FeatureKind(
        {"name": "import", "boxes": first.has_boxes},
        first.width,
        first.width,
        names.objects if image.object_ids.size else [],
        names.attributes if image.attribute_ids.size else [],
    )
    write_features(out, kind, (row.image for row in chain([first], rows)))
    job.report()


class _Import:
    def __init__(self, skip_bad: bool) -> None:
        self.skip_bad = skip_bad
        self.skipped: list[str] = []
        self.checksums: dict[str, int] = {}
        self.repeats = self.regions = self.unlabelled = 0

    def rows(self, sources: list[Source]) -> Iterator[_Row]:
        entries = ((source.path, entry) for source in sources for entry in source.entries)
        megabytes = sum(source.bytes for source in sources) / 1e6
        shown = track(entries, "Importing, in MB", megabytes, lambda pair: pair[1].bytes / 1e6)
        first = None
        for _, own in groupby(self._load(shown), key=lambda row: row.source):
            for row in self._of_one_width(own):
                first = first or row
                if row.width != first.width:
                    raise _two_widths(row, first)
                if row.contents != first.contents:
                    raise InputError(
                        f"{row} has {row.contents}, but {first} has {first.contents}. "
                        "Import each kind of features by itself."
                    )
                if self._is_new(row):
                    self.regions += len(row.image.features)
                    self.unlabelled += int(np.sum(row.image.object_ids[:, :1] == NO_LABEL))
                    yield row

    def _load(self, entries: Iterable[tuple[Path, Entry]]) -> Iterator[_Row]:
        for source, entry in entries:
            try:
                found = entry.load()
                yield _Row(found.stored(entry.id), entry.place, source, found.boxes is not None)
            except BadRow as fault:
                self._reject(entry.id, entry.place, str(fault))

    def _of_one_width(self, rows: Iterator[_Row]) -> Iterator[_Row]:
        """A row that is cut at a multiple of its regions looks narrower, and it may be the first."""
        head = list(islice(rows, ROWS_THAT_SET_THE_WIDTH))
        widths = Counter(row.width for row in head)
        usual = max(head, key=lambda row: (widths[row.width], row.width))
        for row in chain(head, rows):
            if row.width == usual.width:
                yield row
            elif row.width > usual.width or row.width == usual.width - GEOMETRY:
                raise _two_widths(row, usual)
            else:
                fault = f"it looks cut short, with width {row.width} where others have {usual.width}"
                self._reject(row.image.id, row.place, fault)

    def _is_new(self, row: _Row) -> bool:
        image_id, checksum = row.image.id, zlib.crc32(row.image.features.tobytes())
        if image_id not in self.checksums:
            self.checksums[image_id] = checksum
            return True
        if self.checksums[image_id] == checksum:
            self.repeats += 1
        else:
            self._reject(image_id, row.place, "an earlier row has the same id and other features")
        return False

    def _reject(self, image_id: str, place: str, fault: str) -> None:
        message = f"{place}, image {image_id[:100]}: {fault}."
        if not self.skip_bad:
            raise InputError(f"{message} Get the file again, or add --skip-bad to leave such rows out.")
        self.skipped.append(image_id)
        if len(self.skipped) <= FAULTS_SHOWN:
            say(f"Skipped: {message}")

    def report(self) -> None:
        if self.skipped:
            lost = len(set(self.skipped) - set(self.checksums))
            say(f"Bad rows skipped: {len(self.skipped)}. Images left with no intact row: {lost}.")
        if self.repeats:
            say(f"Rows that repeat an earlier one, and count once: {self.repeats}.")
        if self.unlabelled:
            say(f"{self.unlabelled} of {self.regions} regions match no label by image id and box.")


def _two_widths(row: _Row, other: _Row) -> InputError:
    return InputError(
        f"{row} has features of width {row.width}, but {other} has width {other.width}. "
        "Import each kind of features by itself."
    )
