"""`prepare`: caption files, split lists and features to a dataset folder."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from captionplan.data.boxes import things_in
from captionplan.data.build import TreeSource, write_dataset
from captionplan.data.dataset import HOW_TO_PARSE, MANIFEST, SPLITS, CaptionedImage
from captionplan.data.oracle import warn_if_low
from captionplan.data.readers.captions import Described, gather
from captionplan.data.readers.columns import NO_FIELDS, Fields
from captionplan.data.readers.scene_graphs import read_scene_graphs
from captionplan.data.readers.text_files import read_unpaired
from captionplan.data.splits import assign_splits, make_up, report_missing
from captionplan.data.tag_labels import Wanted
from captionplan.runtime.errors import InputError
from captionplan.runtime.progress import say
from captionplan.runtime.storage import check_free
from captionplan.text import parsers
from captionplan.text.files import numbered_lines
from captionplan.text.lexicon import parse_relations
from captionplan.text.parsers import MODEL, SpacyParser
from captionplan.text.trees import Tree, from_brackets, letters, read_trees, to_brackets, tree_letters
from captionplan.vision.features import FeatureFile
from captionplan.vision.ids import bare, match, namings
from captionplan.vision.labels import ATTRIBUTES, OBJECTS, read_labels

# Where `prepare` gets its trees: stanza, spaCy, or a file.

PARSERS = ("stanza", "spacy", "none")


@dataclass(frozen=True)
class ParsingOptions:
    parser: str | None = None  # by default stanza, if its model is installed
    model: str | None = None
    download: bool = False
    trees: Path | None = None


class GivenTrees:
    """Trees in any order, matched to captions by their words."""

    def __init__(self, name: str, trees: Iterable[Tree]) -> None:
        self.name = name
        self.brackets: dict[str, str] = {}  # as text, since a corpus of trees as objects takes gigabytes
        for tree in trees:
            key, text = tree_letters(tree), to_brackets(tree)
            # Of two trees for one caption, which is kept must not depend on their order.
            self.brackets[key] = min(text, self.brackets.get(key, text))

    def parse(self, captions: Sequence[str]) -> Iterator[Tree | None]:
        keys = list(map(letters, captions))
        if unused := len(self.brackets.keys() - set(keys)):
            say(f"{unused} of the {len(self.brackets)} different trees match no caption.")
        for text in map(self.brackets.get, keys):
            yield from_brackets(text) if text else None


def tree_source(options: ParsingOptions) -> TreeSource | None:
    parser = options.parser and options.parser.lower()
    if parser not in (None, *PARSERS):
        raise InputError(f"There is no parser {options.parser!r}. Choose from {', '.join(PARSERS)}.")
    if options.trees is not None:
        if parser or options.model or options.download:
            raise InputError("Give either --trees or a parser, not both.")
        return GivenTrees(f"file {options.trees.name}", read_trees(options.trees))
    if options.model and parser is None:
        raise InputError("--parser-model needs --parser stanza or --parser spacy.")
    if parser == "spacy":
        if options.download:
            raise InputError(f"--download-parser is for stanza. Run `python -m spacy download {MODEL}`.")
        return SpacyParser(options.model or MODEL)
    if parser is None and (options.download or parsers.installed()):
        parser = "stanza"
    if parser == "stanza":
        return parsers.StanzaParser(Path(options.model) if options.model else None, options.download)
    return None


LABELLED_ENOUGH = 0.5  # the share of regions with a label, below which the tagger names them all


def prepare(
    caption_files: Sequence[Path],
    features_file: Path,
    split_lists: Mapping[str, Path],
    out: Path,
    min_count: int = 5,
    synonyms: Path | None = None,
    skip_missing: bool = False,
    overwrite: bool = False,
    parsing: ParsingOptions = ParsingOptions(),
    tagger: bool | None = None,
    seed: int = 0,
    text_files: Sequence[Path] = (),
    fields: Fields = NO_FIELDS,
    scene_graphs: Path | None = None,
    boxes: Sequence[Path] = (),
) -> None:
    """`tagger` is True to replace the features' labels, False for no tagger, and None to fill their gaps."""
    check_free(out, [MANIFEST], overwrite)
    features = FeatureFile(features_file)
    relations = list(parse_relations(synonyms, numbered_lines(synonyms))) if synonyms else []
    text = read_unpaired(text_files)
    described = assign_splits(gather(caption_files, fields), split_lists, skip_missing, fields)
    fields.check_found()
    given = {image.split for image in described}
    images = join_to_features(described, features, skip_missing)
    for split in SPLITS:
        if split in given and not any(image.split == split for image in images):
            raise InputError(f"No {split} image has both captions and features. Check that the names agree.")
    made_up = [split for split in ("test", "val") if split not in given]
    images = make_up(images, made_up, seed)
    if made_up:
        say(f"No {' or '.join(made_up)} split was given, so one is made up, and its scores will say so.")

    graphs = read_scene_graphs(scene_graphs, features, images) if scene_graphs else None
    things = things_in(boxes, features, images) if boxes else []
    source = tree_source(parsing)
    if source is None and parsing.parser is None:
        say(f"No trees are made, since stanza's model is not installed. For CompCap, {HOW_TO_PARSE}.")
    tags = _wanted(features, tagger)
    warn_if_low(
        write_dataset(
            out, features, images, min_count, relations, source, tags, made_up, text, graphs, things
        )
    )


def _wanted(features: FeatureFile, tagger: bool | None) -> Wanted | None:
    labelled = sum(features.top_label_counts.values()) >= LABELLED_ENOUGH * features.offsets[-1]
    objects = read_labels(OBJECTS) if tagger or not labelled else None
    attributes = read_labels(ATTRIBUTES) if tagger or not features.kind.attributes else None
    return None if tagger is False or not (objects or attributes) else Wanted(objects, attributes)


def join_to_features(
    described: list[Described], features: FeatureFile, skip_missing: bool
) -> list[CaptionedImage]:
    images: dict[int, CaptionedImage] = {}
    rows = match(namings(described), [features.ids], wary=True)
    first_found = next(
        ((image, row) for image, row in zip(described, rows, strict=True) if row is not None), None
    )
    if first_found and bare(str(first_found[0].id)) != bare(features.ids[first_found[1]]):
        say(f"Images are found by their other name: {first_found[0].id} is {features.ids[first_found[1]]}.")
    for image, row in zip(described, rows, strict=True):
        if row is None or not image.references:
            continue
        new = CaptionedImage(image.id, str(image.split), row, list(image.references))
        if (first := images.setdefault(row, new)) is new:
            continue
        if first.split != new.split:
            raise InputError(
                f"{first.id} is in {first.split} and {new.id} in {new.split}, but both are the image "
                f"{features.ids[row]}. Keep it in one split."
            )
        if str(first.id).casefold() != str(new.id).casefold():
            raise InputError(
                f"{first.id} and {new.id} both match {features.ids[row]} in {features.path}. "
                "Give each image one name in the caption files."
            )
        first.references.extend(new.references)
    missing = [
        image.id for image, row in zip(described, rows, strict=True) if row is None and image.references
    ]
    fault = f"captioned images have no features in {features.path}, whose ids look like {features.ids[0]}"
    report_missing(missing, fault, skip_missing)
    report_missing(
        [image.id for image in described if not image.references], "images have no caption", skip_missing
    )
    return [images[row] for row in sorted(images)]
