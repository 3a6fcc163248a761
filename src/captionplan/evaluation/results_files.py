"""Any system's captions from a file, joined to their references."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from captionplan.data.ids import match
from captionplan.data.tokenizer import tokenize
from captionplan.errors import InputError, some
from captionplan.ingest.captions.columns import NO_FIELDS, Fields
from captionplan.ingest.captions.gather import Described, gather, namings
from captionplan.ingest.captions.recognise import read_rows
from captionplan.metrics.metric import ScoredImage
from captionplan.metrics.sources import images_of
from captionplan.progress import say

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

    @classmethod
    def read(cls, path: Path, fields: Fields = NO_FIELDS) -> Self:
        if path.is_dir():
            from captionplan.data.dataset import MANIFEST, Dataset  # h5py is slow to import
            from captionplan.ingest.captions.sidecars import has_sidecars

            if (path / MANIFEST).exists() or not has_sidecars(path):
                dataset = Dataset.load(path)
                known = [Described(image.id, None, image.split, image.references) for image in dataset.images]
                return cls(
                    path, known, images_of(dataset, range(len(known))), dataset.made_up, dataset.fingerprint
                )
        known = gather([path], fields)
        return cls(path, known, [ScoredImage(i.id, i.references, alias=i.alias) for i in known], [])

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
        captions = self._scorable(results, captions)
        self._check_not_references(results, captions, next((row.doubt for row in rows if row.doubt), None))
        return captions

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
        total = sum(image.split in splits for image in self.known if image.references)
        if len(scored) < total:
            say(f"Only {len(scored)} of the {total} images have a result, and only those are scored.")
        return Coverage(
            references=self.path.resolve().name,
            images=len(scored),
            reference_images=total,
            split=" and ".join(sorted(filter(None, splits))) or None,
            made_up_split=bool(self.made_up and splits & {*self.made_up, "train"}),
        )
