"""`reproduce`: from the published downloads to both papers' tables. See docs/reproducing.md."""

import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from captionplan.data import downloads
from captionplan.data.build import write_dataset
from captionplan.data.dataset import MANIFEST, CaptionedImage, Dataset
from captionplan.data.downloads import Download, is_archive
from captionplan.data.prepare import GivenTrees, ParsingOptions, prepare, tree_source
from captionplan.data.readers.captions import Described, gather
from captionplan.experiments.study.jobs import Job, load_study
from captionplan.experiments.study.running import Runner
from captionplan.experiments.study.side_by_side import study_arguments
from captionplan.metrics import java
from captionplan.metrics.catalogue import choose_metrics
from captionplan.runtime.devices import Devices
from captionplan.runtime.errors import InputError, some
from captionplan.runtime.progress import say
from captionplan.runtime.storage import check_writable
from captionplan.text import parsers
from captionplan.text.tokens import tokenize
from captionplan.vision import catalogue
from captionplan.vision.extract import extract
from captionplan.vision.features import FeatureFile, write_features
from captionplan.vision.ids import match, namings
from captionplan.vision.image import FeatureKind, ImageFeatures
from captionplan.vision.import_features import import_features
from captionplan.vision.labels import ATTRIBUTES, OBJECTS, read_labels

STUDIES = ("models", "matched", "ensemble", "ablation", "compcap", "diversity")
METRICS = "bleu,meteor,rouge,cider"
SAMPLE = 500  # images whose captions a dry run reads


class Published(NamedTuple):
    captions: Download
    images: Sequence[Download]
    backbone: str | None  # or else they are features
    regions: int
    width: int
    growth: float  # the disk that making the features takes, against that of the download


DATASETS = {
    "coco": Published(downloads.COCO_CAPTIONS, [downloads.BOTTOM_UP], None, 36, 2048, 0.8),
    "coco-siglip2": Published(downloads.COCO_CAPTIONS, downloads.COCO_PHOTOS, "siglip2", 10, 768, 2.2),
    "flickr30k": Published(
        downloads.FLICKR30K_CAPTIONS, [downloads.FLICKR30K_PHOTOS], "owlvit", 20, 768, 0.6
    ),
}


@dataclass(frozen=True)
class Reproduction:
    name: str
    source: Path
    data: Path
    run: Path
    parsing: ParsingOptions
    metrics: str | None
    gpus: int | None
    cpus: int | None

    @property
    def published(self) -> Published:
        if self.name not in DATASETS:
            raise InputError(
                f"There is no dataset {self.name!r} to reproduce. Choose from {', '.join(DATASETS)}."
            )
        return DATASETS[self.name]

    @property
    def features(self) -> Path:
        return self.data / "features.h5"

    @property
    def is_prepared(self) -> bool:
        return (self.data / MANIFEST).is_file()

    @cached_property
    def scored_by(self) -> str:
        """SPICE needs an old Java and a download of its own, so it is scored only where it can be."""
        if self.metrics or java.probe("METEOR"):
            return self.metrics or METRICS
        if reason := java.probe("SPICE"):
            say(f"SPICE is left out: {reason}")
        return METRICS if reason else f"{METRICS},spice"

    # Before any work

    def check(self, dry_run: bool = False) -> None:
        """A dry run needs only the captions, and tells of the rest."""
        if not (faults := list(self._faults())):
            return
        message = "\n".join(["Nothing was started. Mend these first:", *(f"- {fault}" for fault in faults)])
        if not dry_run or (not self.is_prepared and self.published.captions.fault(self.source)):
            raise InputError(message)
        say(message)

    def _missing(self) -> Iterator[str]:
        images = [] if self.features.is_file() else self.published.images
        faults = [own.fault(self.source) for own in (self.published.captions, *images)]
        yield from filter(None, faults)
        # An archive shows that it is whole, but a folder may have been unpacked halfway.
        if not any(faults) and any((path := own.find(self.source)) and path.is_dir() for own in images):
            photos = sorted(name for own in images for name in own.photos(self.source))
            if lacking := self._lacking(photos):
                yield self._incomplete(lacking)

    @cached_property
    def _described(self) -> list[Described]:
        with TemporaryDirectory() as scratch:
            return gather([self.published.captions.opened(self.source, Path(scratch))])

    def _lacking(self, ids: Sequence[str]) -> str | None:
        rows = match(namings(self._described), [ids]) if ids else [None] * len(self._described)
        lost = [own.alias or own.id for own, row in zip(self._described, rows, strict=True) if row is None]
        return f"{len(lost)} of the {len(rows)} captioned images: {some(lost)}" if lost else None

    def _incomplete(self, lacking: str) -> str:
        images = self.published.images
        found = " with ".join(str(own.find(self.source)) for own in images)
        return (
            f"{found} lacks {lacking}. Unpack it again, or get {' and '.join(own.where for own in images)}."
        )

    def _faults(self) -> Iterator[str]:
        if self.features.is_file():
            found, wanted = (
                FeatureFile(self.features).kind.source["name"],
                self.published.backbone or "import",
            )
            if found != wanted:
                yield f"{self.features} is from {found}, and {self.name} needs {wanted}. Change --data."
        if not self.is_prepared:
            yield from self._missing()
            yield from self._disk()
            if self._parser is None:
                yield (
                    "CompCap and two baselines need a parser. "
                    "Run `python -c \"import stanza; stanza.download('en')\"`, "
                    "or install spaCy and its en_core_web_sm. `--parser none` leaves their rows out."
                )
            elif self.parsing.trees and not self.parsing.trees.is_file():
                yield f"There is no file of trees at {self.parsing.trees}."
        for name in set(choose_metrics(self.metrics or METRICS)) & set(java.METRICS):
            if reason := java.probe(name):
                yield f"{name} cannot run: {reason} `--metrics bleu,rouge,cider` does without it."
        for check in (lambda: check_writable(self.data), lambda: check_writable(self.run), self._devices):
            try:
                check()
            except InputError as error:
                yield str(error)

    def _devices(self, needed: bool = True) -> Devices:
        return Devices.choose(self.gpus, self.cpus, needed=needed)

    def _disk(self) -> Iterator[str]:
        """For the features. What the runs take is in the dry run's table."""
        found = filter(None, (download.find(self.source) for download in self.published.images))
        needed = 0.0
        for path in [] if self.features.is_file() else found:
            size = sum(own.stat().st_size for own in [path, *path.rglob("*")] if own.is_file())
            needed += size * (
                self.published.growth + (2 if self.published.backbone is None else 1) * is_archive(path)
            )
        there = next(path for path in (self.data.absolute(), *self.data.absolute().parents) if path.exists())
        if needed > (free := shutil.disk_usage(there).free):
            yield f"{self.data} needs {needed / 1e9:.0f} GB, and has {free / 1e9:.0f}. Make room there."

    @cached_property
    def _parser(self) -> ParsingOptions | None:
        """The one that was asked for, or else whichever is installed."""
        asked = (self.parsing.parser or "").lower()
        if self.parsing.trees or asked not in ("", "stanza", "spacy"):
            return self.parsing
        usable = [name for name in parsers.usable() if asked in ("", name)]
        return replace(self.parsing, parser=usable[0]) if usable else None

    # The dataset

    def dataset(self) -> Dataset:
        published, features, scratch = self.published, self.features, self.data / "unpacked"
        if is_new := not features.is_file():
            images = [download.opened(self.source, scratch) for download in published.images]
            if published.backbone is None:
                import_features(images, features, None, None, False, False, None, None)
            else:
                (photos := scratch / "photos").mkdir(parents=True, exist_ok=True)
                for folder in images:
                    (photos / folder.name).unlink(missing_ok=True)
                    (photos / folder.name).symlink_to(folder.resolve())
                extract(photos, features, catalogue.choose(published.backbone), gpus=self.gpus)
        if not self.is_prepared:
            if lacking := self._lacking(FeatureFile(features).ids):
                if not is_new:
                    raise InputError(f"{features} lacks {lacking}. Delete it, and it will be made again.")
                features.unlink()
                shutil.rmtree(scratch, ignore_errors=True)
                raise InputError(self._incomplete(lacking))
            assert self._parser is not None
            prepare(
                [published.captions.opened(self.source, scratch)],
                features,
                {},
                self.data,
                parsing=self._parser,
            )
        shutil.rmtree(scratch, ignore_errors=True)
        return Dataset.load(self.data)

    def stand_in(self, folder: Path) -> Dataset:
        """As many images and words as the real one, with random features and a sample's captions."""
        if self.is_prepared:
            return Dataset.load(self.data)
        published, described, rng = self.published, self._described, np.random.default_rng(0)
        sample = described[:: len(described) // SAMPLE + 1]
        kind = FeatureKind(
            {"name": "stand-in"}, published.width, published.width, *map(read_labels, (OBJECTS, ATTRIBUTES))
        )

        def image(number: int) -> ImageFeatures:
            count, corners = published.regions, rng.uniform(0, 0.5, (published.regions, 2))
            features, boxes = rng.random((count, kind.width)), np.hstack([corners, corners + 0.5])
            labels = [rng.integers(40, size=(count, 3)), rng.random((count, 3))] * 2
            return ImageFeatures(str(number), np.array([640, 480]), features[0], features, boxes, *labels)

        write_features(folder / "features.h5", kind, map(image, range(len(sample))))
        images = [
            CaptionedImage(i, own.split or "train", i % len(sample), sample[i % len(sample)].references)
            for i, own in enumerate(described)
        ]
        counts = Counter(word for own in described for text in own.references for word in tokenize(text))
        words = " ".join(word for word, count in counts.items() if count >= 5)
        images.append(CaptionedImage(len(images), "train", 0, [words or "a"]))
        parser = tree_source(self._parser) if self._parser else None
        captions = [caption for own in sample for caption in own.references]
        trees = GivenTrees(parser.name, filter(None, parser.parse(captions))) if parser else None
        write_dataset(folder, FeatureFile(folder / "features.h5"), images, 1, source=trees)
        return Dataset.load(folder)

    # The studies

    def studies(
        self,
        dataset: Dataset,
        names: Sequence[str] | None,
        changes: Sequence[str],
        size: str | None,
        seeds: str | None,
    ) -> list[tuple[Runner, list[Job], list[str]]]:
        """Each with its jobs, and the arguments of `study` that stand for it."""
        devices, found, unfitted = self._devices(needed=False), [], set(changes)
        if (backbone := self.published.backbone) == "siglip2":  # whose features are unit vectors
            changes = [f"backbone={backbone}", "data.standardize=true", *changes]
        options = {"data": self.data, "run": self.run, "metrics": self.scored_by, "cpus": self.cpus}
        for name in names or STUDIES:
            study = load_study(name, dataset, changes, size, seeds=seeds, lenient=True)
            unfitted &= set(study.unfitted)
            jobs = [
                job
                for job in study.jobs
                if dataset.parses or not any(own.method.reads_trees for own in job.trainings)
            ]
            if left_out := dict.fromkeys(job.row for job in study.jobs if job not in jobs):
                say(f"{name}: with no trees, these rows are left out: {'; '.join(left_out)}.")
            runner = Runner(study.jobs, self.run, {"main": dataset}, "test", self.scored_by, devices)
            jobs = [job for job in jobs if not job.ensemble or len(job.models) > 1]
            if jobs:
                found.append(
                    (runner, jobs, study_arguments(name, changes, size=size, seeds=seeds, **options))
                )
        if unfitted:
            raise InputError(f"No recipe of these studies has the key in {min(unfitted)}.")
        return found
