"""LXMERT's TSV (Tan and Bansal 2019). Height comes before width, and class ids have no background."""

from pathlib import Path

from captionplan.errors import InputError
from captionplan.ingest.features.names import Names
from captionplan.ingest.features.source import BadRow, Detected, Guesses, Source
from captionplan.ingest.features.tsv import count, decode, tsv_source


def read_lxmert(path: Path, names: Names) -> Source:
    def guesses(image_id: str, option: str, ids: str, scores: str, regions: int) -> Guesses | None:
        if not (known := len(getattr(names, option))):
            names.note_unnamed(path, option)
            return None
        found = Guesses(decode(ids, option, 1, "<i8").T, decode(scores, f"{option}' scores", 1).T)
        if not len(found.ids) == len(found.scores) == regions:
            raise BadRow(
                f"it has {regions} regions, {len(found.ids)} {option} and {len(found.scores)} scores"
            )
        if len(beyond := found.ids[(found.ids < 0) | (found.ids >= known)]):
            raise InputError(
                f"{path}, image {image_id}: class id {beyond[0]} is not among the {known:,} names of "
                f"--{option}. Give the list that these features were made with."
            )
        return found

    def parse(image_id: str, height: str, width: str, *cells: str) -> Detected:
        object_ids, object_scores, attribute_ids, attribute_scores, regions, boxes, features = cells
        n = count(regions)
        return Detected(
            decode(features, "features", n),
            decode(boxes, "boxes", n),
            (count(width), count(height)),
            guesses(image_id, "objects", object_ids, object_scores, n),
            guesses(image_id, "attributes", attribute_ids, attribute_scores, n),
        )

    return tsv_source(path, 10, parse)
