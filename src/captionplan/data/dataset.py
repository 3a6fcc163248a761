"""A dataset folder: vocabulary, splits, references, oracle plans, merges and text. See docs/formats.md."""

import hashlib
import json
import os
import sys
import zipfile
from collections.abc import Collection, Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NotRequired, Self

import numpy as np
from pydantic import ConfigDict, with_config
from typing_extensions import TypedDict

from captionplan.data.ragged import Ragged
from captionplan.data.vocabulary import Vocabulary
from captionplan.runtime.errors import InputError
from captionplan.runtime.storage import Format, Synonyms, fingerprint, write_text, written_whole
from captionplan.text.lexicon import Relation
from captionplan.text.tokens import tokenize
from captionplan.text.trees import Merge, Parse, Span
from captionplan.vision.features import FeatureFile
from captionplan.vision.ids import IdIndex
from captionplan.vision.image import ImageFeatures
from captionplan.vision.tags import TaggedFeatures

# What a dataset keeps of its captions' trees: noun phrases and merges, as positions in each caption.


@dataclass(frozen=True)
class Parses:
    """A row for each caption."""

    parser: str
    phrases: Ragged
    merges: Ragged

    @classmethod
    def of(cls, parser: str, parses: Iterable[Parse]) -> Self:
        phrases, merges = zip(*parses, strict=True)
        return cls(parser, Ragged.of(phrases, len(Span._fields)), Ragged.of(merges, len(Merge._fields)))

    def __getitem__(self, caption: int) -> Parse:
        return Parse(
            list(map(Span._make, self.phrases[caption].tolist())),
            list(map(Merge._make, self.merges[caption].tolist())),
        )

    @property
    def usable(self) -> np.ndarray:
        """For each caption, whether it has a tree with a noun phrase in it."""
        return self.phrases.lengths > 0

    @property
    def fingerprint(self) -> str:
        arrays = (*vars(self.phrases).values(), *vars(self.merges).values())
        return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()[:16]


# Captions that have no photo, as a dataset folder keeps them: one a line, split into words.

FILES = f"text-{'[0-9a-f]' * 16}.txt"


@dataclass(frozen=True)
class ExtraText:
    folder: Path
    fingerprint: str  # it is no part of the dataset's, so adding text disturbs no other model's runs
    captions: int

    @property
    def path(self) -> Path:
        return self.folder / f"text-{self.fingerprint}.txt"

    @classmethod
    def write(cls, folder: Path, captions: Sequence[Sequence[str]]) -> Self:
        content = "".join(f"{' '.join(words)}\n" for words in captions)
        text = cls(folder, fingerprint(content), len(captions))
        write_text(text.path, content)
        return text

    def read(self) -> list[list[str]]:
        content = self.path.read_text(encoding="utf-8", errors="replace") if self.path.is_file() else ""
        if fingerprint(content) != self.fingerprint:
            raise InputError(f"{self.path} is missing or has changed. Run `captionplan prepare` again.")
        return [list(map(sys.intern, line.split())) for line in content.splitlines()]


@dataclass(frozen=True)
class Boxes:
    """Where people, or a detector, have said that things are."""

    names: list[str]
    rows: Ragged  # for each image, a row a box: its name's number, and x1, y1, x2, y2 as fractions

    @property
    def fingerprint(self) -> str:
        content = b"".join(array.tobytes() for array in vars(self.rows).values())
        return fingerprint([self.names, hashlib.sha256(content).hexdigest()])


# A dataset folder: vocabulary, splits, references, oracle plans and merges. See docs/formats.md.

FORMAT = Format("dataset", 1)
MANIFEST = "dataset.json"
ARRAYS = "captions.npz"
SPLITS = ("train", "val", "test")

HOW_TO_PARSE = (
    "run `captionplan prepare` with `--parser stanza --download-parser`, `--parser spacy` or `--trees FILE`"
)

_RAGGED = ("tokens", "plans", "mention_words")
_PARSED = ("phrases", "merges")
_OPTIONAL = ("relations", "guessed_plans", "guessed_words")


@dataclass(frozen=True)
class CaptionedImage:
    id: str | int  # as the caption file gave it
    split: str
    row: int  # in the features file
    references: list[str]  # as written, untruncated


@dataclass(frozen=True)
class Coverage:
    """How well oracle plans cover the training captions."""

    one_mention: float  # the share of captions with at least one mention matched to a region
    two_mentions: float
    mean_mentions: float
    unmatched_nouns: dict[str, int]  # the commonest


class _Features(TypedDict):
    path: str
    fingerprint: str
    tags: NotRequired[str | None]


class _Text(TypedDict):
    fingerprint: str
    captions: int


class _Coverage(TypedDict):
    one_mention: float
    two_mentions: float
    mean_mentions: float
    unmatched_nouns: dict[str, int]


@with_config(ConfigDict(extra="forbid"))
class _Manifest(TypedDict):
    """What dataset.json must hold. See docs/formats.md."""

    fingerprint: str
    features: _Features
    coverage: _Coverage | None
    vocabulary: list[str]
    made_up: NotRequired[list[str]]
    synonyms: NotRequired[Synonyms]
    text: NotRequired[_Text]


@dataclass(frozen=True)
class Dataset:
    """The ragged fields have a row for each caption, in the order of `images` and their references."""

    folder: Path
    features: FeatureFile
    vocabulary: Vocabulary
    images: list[CaptionedImage]
    tokens: Ragged  # ids past the vocabulary are rare words, told apart so that CIDEr-D on ids is exact
    plans: Ragged  # the mentioned regions in order of mention, numbered as stored
    mention_words: Ragged  # where in the caption each of those is mentioned
    coverage: Coverage | None  # None where the features have no labels
    parses: Parses | None = None
    made_up: list[str] = field(default_factory=list)  # the splits that `prepare` drew itself
    synonyms: list[Relation] = field(default_factory=list)  # the user's, beside those that ship
    fingerprint: str = ""  # of all but the parses, so that adding trees disturbs no other model's runs
    text: ExtraText | None = None
    relations: Ragged | None = None  # each image's scene graph, as `ImageFeatures.relations`
    boxes: Boxes | None = None  # no part of the fingerprint, unless they give true plans
    guessed_plans: Ragged | None = None  # where `plans` are true ones, those that the labels would give
    guessed_words: Ragged | None = None

    @property
    def reference(self) -> dict[str, str]:
        """How checkpoints and records name this dataset."""
        made_up = {"made_up_splits": " and ".join(self.made_up)} if self.made_up else {}
        return {"name": self.folder.resolve().name, "fingerprint": self.fingerprint} | made_up

    @property
    def trees_reference(self) -> dict[str, str]:
        """What those add where the trees were used."""
        parses = self.check_parsed()
        return {"parser": parses.parser, "trees": parses.fingerprint}

    @cached_property
    def caption_offsets(self) -> np.ndarray:
        return np.cumsum([0, *(len(image.references) for image in self.images)])

    def captions_of(self, image: int) -> range:
        return range(self.caption_offsets[image], self.caption_offsets[image + 1])

    def stored(self, image: int, with_patches: bool = False) -> ImageFeatures:
        found = self.features[row := self.images[image].row]
        if with_patches:
            found = replace(found, patches=self.features.patches(row))
        return found if self.relations is None else replace(found, relations=self.relations[image])

    def split(self, name: str) -> list[int]:
        return [i for i, image in enumerate(self.images) if image.split == name]

    def is_made_up(self, split: str) -> bool:
        return bool(self.made_up) if split == "train" else split in self.made_up

    def thinned(self, fraction: float, seed: int) -> Self:
        """With that share of the training images. Under one seed, a smaller share is part of a larger."""
        if fraction == 1:
            return self
        training = np.random.default_rng(seed).permutation(self.split("train")).tolist()
        images = self.images.copy()
        for image in training[max(1, round(fraction * len(training))) :]:
            images[image] = replace(images[image], split="unused")
        return replace(self, images=images)

    def naming(self, words: Collection[str], split: str) -> list[int]:
        """The images of a split that have one of `words` in a reference."""
        wanted = set(words)
        return [
            image
            for image in self.split(split)
            if any(wanted.intersection(tokenize(text)) for text in self.images[image].references)
        ]

    def without_words(self, words: Collection[str]) -> Self:
        """Less the training images that have one of `words` in a reference."""
        if not words:
            return self
        images = self.images.copy()
        for image in self.naming(words, "train"):
            images[image] = replace(images[image], split="unused")
        if not any(image.split == "train" for image in images):
            raise InputError("data.held_out leaves no training image. Hold out rarer words.")
        return replace(self, images=images)

    def with_guessed_plans(self) -> Self:
        if self.guessed_plans is None or self.guessed_words is None:
            return self
        return replace(self, plans=self.guessed_plans, mention_words=self.guessed_words)

    def with_vocabulary(self, vocabulary: Vocabulary) -> Self:
        """With its references numbered by a model's own list of words."""
        ids = {word: i for i, word in enumerate(vocabulary.words)}
        captions = (tokenize(text) for image in self.images for text in image.references)
        tokens = Ragged.of([[ids.setdefault(word, len(ids)) for word in words] for words in captions])
        return replace(self, vocabulary=vocabulary, tokens=tokens)

    def check_parsed(self) -> Parses:
        if self.parses is None:
            raise InputError(
                f"CompCap, LSTM-A5 and SGAE need trees, and {self.folder} has none: {HOW_TO_PARSE}."
            )
        return self.parses

    def parsed_captions(self, split: str) -> list[int]:
        """The captions of a split that have a usable tree."""
        usable = self.check_parsed().usable
        return [c for image in self.split(split) for c in self.captions_of(image) if usable[c]]

    def find(self, image_ids: Sequence[str]) -> list[int]:
        index = IdIndex([str(image.id) for image in self.images])
        found = []
        for image_id in image_ids:
            if (image := index.find(image_id)) is None:
                raise InputError(f"{self.folder} has no image {image_id}. Its ids look like {index.ids[0]}.")
            found.append(image)
        return found

    def save(self, trees: Sequence[str] = ()) -> None:
        """`trees` are each caption's brackets. They are kept for the record, and never loaded."""
        images = [vars(image) for image in self.images]
        content = [self.features.fingerprint, self.vocabulary.words, images, self.plans.values.tolist()]
        if self.relations is not None:
            content += [array.tolist() for array in vars(self.relations).values()]
        tags = self.features.tags.name if isinstance(self.features, TaggedFeatures) else None
        identity = fingerprint(content + ([self.features.tagger.fingerprint] if self.features.tagger else []))
        ragged = {name: getattr(self, name) for name in _RAGGED}
        ragged |= {name: getattr(self.parses, name) for name in _PARSED if self.parses}
        ragged |= {name: own for name in _OPTIONAL if (own := getattr(self, name)) is not None}
        ragged |= {"boxes": self.boxes.rows} if self.boxes else {}
        arrays: dict[str, Any] = {
            f"{name}_{part}": array for name, rows in ragged.items() for part, array in vars(rows).items()
        }
        if self.parses:
            arrays |= {
                "parser": self.parses.parser,
                "trees": np.frombuffer("\n".join(trees).encode(), np.uint8),
            }
        if self.boxes:
            arrays["box_names"] = np.array(self.boxes.names)
        arrays["images"] = np.frombuffer(json.dumps(images).encode(), np.uint8)
        pointer = Path(os.path.relpath(self.features.path.resolve(), self.folder.resolve())).as_posix()
        manifest = {
            "fingerprint": identity,
            "features": {"path": pointer, "fingerprint": self.features.fingerprint, "tags": tags},
            "made_up": self.made_up,
            "synonyms": self.synonyms,
            "coverage": self.coverage and asdict(self.coverage),
            "vocabulary": self.vocabulary.words,
        }
        if self.text:
            manifest["text"] = {"fingerprint": self.text.fingerprint, "captions": self.text.captions}
        with written_whole(self.folder / ARRAYS) as temporary, temporary.open("wb") as file:
            np.savez(file, fingerprint=identity, **arrays)
        FORMAT.write_json(self.folder / MANIFEST, manifest)
        for stale in self.folder.glob(f"tags-{'[0-9a-f]' * 16}.h5"):
            if stale.name != tags:
                stale.unlink()
        for stale in self.folder.glob(FILES):
            if self.text is None or stale != self.text.path:
                stale.unlink()

    @classmethod
    def load(cls, folder: Path) -> Self:
        if not (folder / MANIFEST).is_file():
            raise InputError(
                f"{folder} is not a dataset folder: it has no {MANIFEST}. "
                "`captionplan prepare` or `captionplan synth` makes one."
            )
        manifest = FORMAT.read_json(folder / MANIFEST, _Manifest)
        features = _features(folder, **manifest["features"])
        damaged = InputError(f"{folder / ARRAYS} is missing or damaged. Run `captionplan prepare` again.")
        try:
            with np.load(folder / ARRAYS) as arrays:
                if arrays["fingerprint"] != manifest["fingerprint"]:
                    raise damaged
                images = [CaptionedImage(**image) for image in json.loads(arrays["images"].tobytes())]
                ragged: dict[str, Any] = {name: _ragged(arrays, name) for name in _RAGGED}
                ragged |= {name: _ragged(arrays, name) for name in _OPTIONAL if f"{name}_values" in arrays}
                boxes = (
                    Boxes(arrays["box_names"].tolist(), _ragged(arrays, "boxes"))
                    if "box_names" in arrays
                    else None
                )
                parses = None
                if "parser" in arrays:
                    parses = Parses(str(arrays["parser"]), *(_ragged(arrays, name) for name in _PARSED))
        except (FileNotFoundError, KeyError, ValueError, EOFError, zipfile.BadZipFile) as error:
            raise damaged from error
        return cls(
            folder=folder,
            features=features,
            vocabulary=Vocabulary(manifest["vocabulary"]),
            images=images,
            coverage=manifest["coverage"] and Coverage(**manifest["coverage"]),
            parses=parses,
            made_up=manifest.get("made_up", []),
            synonyms=[Relation(*line) for line in manifest.get("synonyms", [])],
            fingerprint=manifest["fingerprint"],
            text=ExtraText(folder, **manifest["text"]) if "text" in manifest else None,
            boxes=boxes,
            **ragged,
        )


def check_split(split: str) -> str:
    if split not in SPLITS:
        raise InputError(f"There is no split {split!r}. Choose from {', '.join(SPLITS)}.")
    return split


def _ragged(arrays: Any, name: str) -> Ragged:
    return Ragged(arrays[f"{name}_values"], arrays[f"{name}_offsets"])


def _features(folder: Path, path: str, fingerprint: str, tags: str | None = None) -> FeatureFile:
    location = (folder / path).resolve()
    if not location.is_file():
        raise InputError(
            f"{folder} expects its features at {location}. Put them there, or correct the path in {MANIFEST}."
        )
    features = TaggedFeatures(location, folder / tags) if tags else FeatureFile(location)
    if features.fingerprint != fingerprint:
        raise InputError(f"{location} has changed since {folder} was made. Run `captionplan prepare` again.")
    return features
