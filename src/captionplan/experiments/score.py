"""`score`: any system's captions against references, from files or in memory."""

import csv
import io
import os
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any, Self

from captionplan.data.readers.boxes import Box
from captionplan.data.readers.captions import Described, gather, read_rows
from captionplan.data.readers.columns import NO_FIELDS, Fields, without_markup
from captionplan.data.readers.objects import class_name
from captionplan.data.readers.plans import read_plan_rows
from captionplan.metrics.catalogue import choose_metrics, make_metric
from captionplan.metrics.metric import ScoredImage, Scores
from captionplan.metrics.overlap import Cider
from captionplan.metrics.scoring import Scorer, as_stored
from captionplan.metrics.sources import NO_SOURCES, Sources, images_of
from captionplan.runtime.errors import InputError, flags_as, some
from captionplan.runtime.progress import say
from captionplan.runtime.storage import check_writable, write_json, write_text
from captionplan.text import parquet
from captionplan.text.tokens import tokenize
from captionplan.vision.ids import match, namings

# Any system's captions from a file, joined to their references.

SAMPLE, MOSTLY = 100, 0.9  # so many results are compared with their references, and this share is too many


@dataclass(frozen=True)
class Coverage:
    """Which of the references' images were scored."""

    references: str
    images: int
    reference_images: int  # in the same splits
    split: str | None  # None where the references have no splits
    made_up_split: bool


@dataclass(frozen=True)
class References:
    path: Path
    known: list[Described]  # as the file describes them
    images: list[ScoredImage]  # the same, as a metric takes them
    made_up: list[str]  # splits
    fingerprint: str | None = None  # of a dataset folder
    blank: bool = False  # whether it only lists the images

    @classmethod
    def of(cls, path: Path | None, results: Sequence[Path], fields: Fields, metrics: Sequence[str]) -> Self:
        """With no `path` they are in the first results file, or else no metric needs any."""
        if path is None and fields.reference is None:
            if needy := [own.name for own in map(make_metric, metrics) if "references" in own.needs]:
                raise InputError(f"{needy[0]} needs references. Give --references, or --reference-field.")
            known = [Described(row.image, row.alias) for row in read_rows(results[0], True, fields)]
            return cls(
                results[0], known, [ScoredImage(own.id, alias=own.alias) for own in known], [], blank=True
            )
        path = path or results[0]
        if fields.reference or path.resolve() in map(Path.resolve, results):
            # --caption-field can then only mean the results.
            fields = replace(fields, caption=fields.reference)
        with flags_as({"--caption-field": "--reference-field"} if fields.reference else {}):
            return cls.read(path, fields)

    @classmethod
    def read(cls, path: Path, fields: Fields = NO_FIELDS) -> Self:
        if path.is_dir():
            from captionplan.data.dataset import MANIFEST, Dataset  # h5py is slow to import
            from captionplan.data.readers.text_files import has_sidecars

            if (path / MANIFEST).exists() or not (has_sidecars(path) or parquet.shards(path)):
                dataset = Dataset.load(path)
                known = [Described(image.id, None, image.split, image.references) for image in dataset.images]
                return cls(
                    path, known, images_of(dataset, range(len(known))), dataset.made_up, dataset.fingerprint
                )
        known = gather([path], fields)
        return cls(
            path, known, [ScoredImage(i.id, i.references, alias=i.alias, size=i.size) for i in known], []
        )

    def captions_in(self, results: Path, fields: Fields = NO_FIELDS) -> dict[int, str]:
        """By their images' places among `images`."""
        if not (rows := list(read_rows(results, True, fields))):
            raise InputError(
                f'{results} has no captions. Write [{{"image_id": 1, "caption": "a dog"}}, ...].'
            )
        found = match(namings([Described(row.image, row.alias) for row in rows]), namings(self.known))
        if strangers := [row.image for row, at in zip(rows, found, strict=True) if at is None]:
            raise InputError(
                f"{len(strangers)} ids in {results} have no references in {self.path}: {some(strangers)}. "
                f"Its ids look like {self.known[0].id}. Check that the two files are for the same images."
            )
        captions: dict[int, str] = {}
        for row, at in zip(rows, found, strict=True):
            assert at is not None
            if at in captions:
                raise InputError(
                    f"{results} has more than one caption for the id {row.image}. Keep one, as text."
                )
            captions[at] = row.caption
        if flawed := [row.image for row in rows if row.flaw and not row.caption]:
            say(f"{results}: {len(flawed)} error cells are scored as empty captions, of {some(flawed)}.")
        if empty := [row.image for row in rows if not (row.flaw or row.caption)]:
            say(f"Warning: {len(empty)} of the {len(rows)} captions in {results} are empty: {some(empty)}.")
        if self.blank:
            return captions
        captions = self._scorable(results, captions)
        self._check_not_references(results, captions, next((row.doubt for row in rows if row.doubt), None))
        return captions

    def plans_in(self, results: Path) -> dict[int, list[tuple[str, Box | None]]]:
        """The steps that `caption --out` or `evaluate --out` wrote beside the captions."""
        rows, plans = read_plan_rows(results), {}
        for row, at in zip(rows, match([[str(row.image) for row in rows]], namings(self.known)), strict=True):
            try:
                steps = [
                    (str(step["label"]), step["box"] and list(map(float, step["box"]))) for step in row.plan
                ]
            except (TypeError, KeyError, ValueError):
                steps = [("", [0])]
            if any(box and len(box) != 4 for _, box in steps):
                raise InputError(
                    f'{row.place}: give each step as {{"label": "dog", "box": [x1, y1, x2, y2]}}, in JSON.'
                )
            if at is not None:
                plans[at] = steps
                if self.images[at].file is None and os.path.isfile(str(row.image)):  # noqa: PTH113
                    self.images[at] = replace(self.images[at], photo=Path(str(row.image)))
        return plans

    def _scorable(self, results: Path, captions: dict[int, str]) -> dict[int, str]:
        if bare := [self.known[at].id for at in captions if not self.known[at].references]:
            if len(bare) == len(captions):
                raise InputError(f"No image in {results} has a reference left in {self.path}.")
            say(f"{results}: left out {len(bare)} images that have no references: {some(bare)}.")
        return {at: caption for at, caption in captions.items() if self.known[at].references}

    def _check_not_references(self, results: Path, captions: dict[int, str], doubt: str | None) -> None:
        sample = list(captions)[:SAMPLE]
        repeats = sum(tokenize(captions[at]) in map(tokenize, self.known[at].references) for at in sample)
        if repeats > MOSTLY * len(sample):
            fault = f"captions in {results} repeat their references"
            if doubt:
                raise InputError(f"The {fault}, so {doubt}")
            say(f"Warning: the {fault}. Is it the right file?")

    def coverage(self, scored: list[int]) -> Coverage:
        splits = {self.known[at].split for at in scored}
        total = sum(image.split in splits for image in self.known if image.references or self.blank)
        if len(scored) < total:
            say(f"Only {len(scored)} of the {total} images have a result, and only those are scored.")
        return Coverage(
            references="no references" if self.blank else self.path.resolve().name,
            images=len(scored),
            reference_images=total,
            split=" and ".join(sorted(filter(None, splits))) or None,
            made_up_split=bool(self.made_up and splits & {*self.made_up, "train"}),
        )


# `score`: a results file against references, from any system.


@dataclass(frozen=True)
class Scored(Coverage):
    scores: dict[str, float]  # times 100, as in the papers
    unavailable: dict[str, str]
    scorer: str
    lower_is_better: list[str]
    results: str
    domains: dict[str, dict[str, float]] = field(default_factory=dict)  # nocaps's, each scored as its own set


def score_files(
    references: Path | None,
    results: Path,
    metrics: str | None = None,
    sources: Sources = NO_SOURCES,
    fields: Fields = NO_FIELDS,
    split_characters: bool = False,
    per_image: Path | None = None,
) -> Scored:
    chosen = choose_metrics(metrics)
    if per_image:
        _check_per_image(per_image)
    truth = References.of(references, [results], fields, chosen)
    by_image = truth.captions_in(results, fields)
    fields.check_found()
    scored = sorted(by_image)
    coverage = truth.coverage(scored)
    plans = truth.plans_in(results) if sources.boxes else {}
    images, captions = [truth.images[at] for at in scored], [by_image[at] for at in scored]
    scorer = Scorer(chosen, images, sources, split_characters)
    found, unavailable = scorer.measured(captions, [plans.get(at) for at in scored])
    if per_image:
        _write_per_image(per_image, images, captions, found)
    card = scorer.card(found, unavailable)
    return Scored(
        **asdict(coverage),
        scores=card.scores,
        unavailable=card.unavailable,
        scorer=card.scorer,
        lower_is_better=card.lower_is_better,
        results=results.name,
        domains=_by_domain(truth, by_image, split_characters) if Cider.name in chosen else {},
    )


def _by_domain(
    truth: References, captions: dict[int, str], split_characters: bool
) -> dict[str, dict[str, float]]:
    domains = defaultdict(list)
    for at in sorted(captions):
        if domain := truth.known[at].domain:
            domains[str(domain)].append(at)
    return {
        domain: Scorer([Cider.name], [truth.images[at] for at in own], NO_SOURCES, split_characters)(
            [captions[at] for at in own]
        ).scores
        for domain, own in domains.items()
    }


def _check_per_image(path: Path) -> None:
    if path.suffix.lower() not in (".csv", ".json") or path.is_dir():
        raise InputError(f"--per-image needs a file name that ends in .csv or .json, not {path}.")
    if path.exists():
        raise InputError(f"{path} already exists. Choose another --per-image.")
    check_writable(path.parent)


def _write_per_image(
    path: Path, images: Sequence[ScoredImage], captions: Sequence[str], found: Scores
) -> None:
    columns = {"image_id": [image.id for image in images], "caption": list(captions)}
    scores = {name: as_stored(own.per_image) for name, own in found.items() if own.per_image is not None}
    header, rows = [*columns, *scores], list(zip(*columns.values(), *scores.values(), strict=True))
    if path.suffix.lower() == ".json":
        write_json(path, [dict(zip(header, row, strict=True)) for row in rows])
        return
    from captionplan.text.files import as_text_cell

    cells = (
        [as_text_cell(cell) if isinstance(cell, str) else cell for cell in row] for row in [header, *rows]
    )
    csv.writer(written := io.StringIO(), lineterminator="\n").writerows(cells)
    text = written.getvalue()
    write_text(path, text if text.isascii() else f"\ufeff{text}")  # Excel needs the mark to read UTF-8


# `captionplan.score`: captions that are in memory.

AnyPath = str | PathLike[str]


def score(
    captions: Sequence[str] | Mapping[Any, str],
    references: Sequence[Sequence[str]] | Mapping[Any, Sequence[str]] | None = None,
    *,
    metrics: str | Sequence[str] | None = None,
    objects: AnyPath | Sequence[Collection[str]] | Mapping[Any, Collection[str]] | None = None,
    photos: AnyPath | Sequence[AnyPath] | Mapping[Any, AnyPath] | None = None,
) -> dict[str, float]:
    """Scores times 100, for one caption an image. Give lists in one order, or mappings by image.

    `metrics` is as for the `score` command. One that cannot run is reported on standard error and left out.
    With mappings, `objects` and `photos` may also be a file and a folder, as for that command.
    """
    if isinstance(captions, str):
        raise InputError("Give the captions and the references as two lists, or as two mappings.")
    captions = captions if isinstance(captions, Mapping) else list(captions)
    ids = list(captions) if isinstance(captions, Mapping) else list(range(len(captions)))
    texts = list(captions.values()) if isinstance(captions, Mapping) else captions
    if not texts:
        raise InputError("There are no captions to score.")
    truths: list[list[str]] = [[] for _ in texts]
    if references is not None:
        truths = list(map(_listed, _for_each(captions, references, "references")))
        if not all(truths):
            raise InputError(
                f"Each caption needs its references. There are {len(texts)} and {sum(map(bool, truths))}."
            )
    if not all(isinstance(text, str) for own in (texts, *truths) for text in own):
        raise InputError("Each caption and reference has to be a string. For a Result, give its `.caption`.")
    images = [
        ScoredImage(image, list(map(without_markup, own))) for image, own in zip(ids, truths, strict=True)
    ]

    sources = Sources(_path(captions, objects, "objects"), _path(captions, photos, "photos"), option="`{}`")
    if objects is not None and sources.objects is None:
        classes = [
            frozenset(map(class_name, _listed(own))) for own in _for_each(captions, objects, "objects")
        ]
        images = [replace(image, objects=own) for image, own in zip(images, classes, strict=True)]
    if photos is not None and sources.photos is None:
        paths = [Path(own).expanduser() for own in _for_each(captions, photos, "photos")]
        images = [replace(image, photo=own) for image, own in zip(images, paths, strict=True)]

    chosen = choose_metrics(metrics if isinstance(metrics, str | None) else ",".join(metrics))
    scorer = Scorer(chosen, images, sources)
    found = scorer(list(map(without_markup, texts)))
    for name in found.unavailable.keys() - scorer.unavailable.keys():
        say(f"{name} is left out: {found.unavailable[name]}")
    return found.scores


def _for_each(captions: Collection[Any], given: Any, what: str) -> list[Any]:
    """What was given for each caption, in the captions' order."""
    if isinstance(given, str) or isinstance(captions, Mapping) != isinstance(given, Mapping):
        raise InputError(f"Give the captions and the {what} as two lists, or as two mappings.")
    if isinstance(given, Mapping):
        if strangers := [image for image in captions if image not in given]:
            raise InputError(f"There are no {what} for {some(list(map(repr, strangers)))}.")
        return [given[image] for image in captions]
    if len(found := list(given)) != len(captions):
        raise InputError(f"Each caption needs its {what}. There are {len(captions)} and {len(found)}.")
    return found


def _listed(own: Any) -> list[str]:
    if isinstance(own, str):
        return [own]
    return [] if own is None else list(own)


def _path(captions: Collection[Any], given: object, what: str) -> Path | None:
    if not isinstance(given, str | PathLike):
        return None
    if not isinstance(captions, Mapping):
        raise InputError(f"`{what}` is a path, so give the captions as a mapping from each image's id.")
    return Path(given).expanduser()
