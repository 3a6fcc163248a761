"""`score`: a results file against references, from any system."""

import csv
import io
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from captionplan.data.storage import write_json, write_text
from captionplan.errors import InputError
from captionplan.evaluation.results_files import Coverage, References
from captionplan.ingest.captions.columns import NO_FIELDS, Fields
from captionplan.metrics.catalogue import choose_metrics
from captionplan.metrics.metric import ScoredImage, Scores
from captionplan.metrics.scoring import Scorer, as_stored
from captionplan.metrics.sources import NO_SOURCES, Sources
from captionplan.runtime.outputs import check_writable


@dataclass(frozen=True)
class Scored(Coverage):
    scores: dict[str, float]  # times 100, as in the papers
    unavailable: dict[str, str]
    scorer: str
    lower_is_better: list[str]
    results: str


def score(
    references: Path,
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
    one_file = references.resolve() == results.resolve()  # in which --caption-field can only mean the results
    truth = References.read(references, replace(fields, caption=None) if one_file else fields)
    by_image = truth.captions_in(results, fields)
    fields.check_found()
    scored = sorted(by_image)
    coverage = truth.coverage(scored)
    images, captions = [truth.images[at] for at in scored], [by_image[at] for at in scored]
    scorer = Scorer(chosen, images, sources, split_characters)
    found, unavailable = scorer.measured(captions)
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
    )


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
    from captionplan.reports.formats import as_text_cell

    cells = (
        [as_text_cell(cell) if isinstance(cell, str) else cell for cell in row] for row in [header, *rows]
    )
    csv.writer(written := io.StringIO(), lineterminator="\n").writerows(cells)
    text = written.getvalue()
    write_text(path, text if text.isascii() else f"\ufeff{text}")  # Excel needs the mark to read UTF-8
