"""`prepare`: caption files, split lists and features to a dataset folder."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from captionplan.annotate.build import write_dataset
from captionplan.annotate.lexicon import parse_relations
from captionplan.data.dataset import HOW_TO_PARSE, MANIFEST, CaptionedImage
from captionplan.data.features import FeatureFile
from captionplan.data.ids import IdIndex
from captionplan.errors import InputError, some
from captionplan.ingest.flickr import read_split_list, read_token_file
from captionplan.ingest.text import numbered_lines
from captionplan.pipeline.parsing import ParsingOptions, tree_source
from captionplan.progress import say


def prepare(
    caption_files: Sequence[Path],
    features_file: Path,
    split_lists: Mapping[str, Path],
    out: Path,
    min_count: int = 5,
    synonyms: Path | None = None,
    skip_missing: bool = False,
    overwrite: bool = False,
    parsing: ParsingOptions = ParsingOptions(),  # noqa: B008
) -> None:
    check_free(out, [MANIFEST], overwrite)
    features = FeatureFile(features_file)
    relations = list(parse_relations(synonyms, numbered_lines(synonyms))) if synonyms else []
    captions: dict[str, list[str]] = {}
    for path in dict.fromkeys(caption_files):
        for image_id, texts in read_token_file(path).items():
            captions.setdefault(image_id, []).extend(texts)

    splits = _read_splits(split_lists, list(captions), skip_missing)
    if len(splits) < len(captions):
        say(f"Left out {len(captions) - len(splits)} captioned images that are in no split.")
    images = _join(splits, captions, features, skip_missing)
    for split, path in split_lists.items():
        if not any(image.split == split for image in images):
            raise InputError(
                f"No image in {path} has both captions and features. Check that the names agree."
            )
    source = tree_source(parsing)
    if source is None and parsing.parser is None:
        say(f"No trees are made, since stanza's model is not installed. For CompCap, {HOW_TO_PARSE}.")
    write_dataset(out, features, images, min_count, relations, source)


def check_free(folder: Path, names: Sequence[str], overwrite: bool) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give --out a folder.")
    for name in names:
        if (folder / name).exists() and not overwrite:
            raise InputError(f"{folder / name} already exists. Choose another --out, or add --overwrite.")


def _read_splits(split_lists: Mapping[str, Path], captioned: list[str], skip_missing: bool) -> dict[str, str]:
    """The split of each listed image, by the id that the captions gave it."""
    index = IdIndex(captioned)
    splits: dict[str, str] = {}
    for split, path in split_lists.items():
        missing = []
        for name in read_split_list(path, lambda name: index.find(name) is not None):
            if (row := index.find(name)) is None:
                missing.append(name)
            elif (first := splits.setdefault(captioned[row], split)) != split:
                raise InputError(f"{name} is in both {split_lists[first]} and {path}. Keep it in one split.")
        _report_missing(missing, f"images in {path} have no captions", skip_missing)
    return splits


def _join(
    splits: dict[str, str], captions: dict[str, list[str]], features: FeatureFile, skip_missing: bool
) -> list[CaptionedImage]:
    index = IdIndex(features.ids)
    images: dict[int, CaptionedImage] = {}
    missing = []
    for image_id, split in splits.items():
        if (row := index.find(image_id)) is None:
            missing.append(image_id)
        elif row in images:
            raise InputError(
                f"{images[row].id} and {image_id} both match {features.ids[row]} in {features.path}. "
                "Give each image one name in the caption files."
            )
        else:
            images[row] = CaptionedImage(image_id, split, row, captions[image_id])
    _report_missing(missing, f"captioned images have no features in {features.path}", skip_missing)
    return [images[row] for row in sorted(images)]


def _report_missing(names: list[str], fault: str, skip_missing: bool) -> None:
    if names and not skip_missing:
        raise InputError(f"{len(names)} {fault}: {some(names)}. Add --skip-missing to leave them out.")
    if names:
        say(f"Left out, since {len(names)} {fault}: {some(names)}.")
