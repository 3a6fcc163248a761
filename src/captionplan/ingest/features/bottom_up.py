"""bottom-up-attention's TSV (Anderson et al. 2018), which has no classes."""

from pathlib import Path

from captionplan.ingest.features.source import Detected, Source
from captionplan.ingest.features.tsv import count, decode, tsv_source


def read_bottom_up(path: Path) -> Source:
    return tsv_source(path, 6, _parse)


def _parse(_: str, width: str, height: str, regions: str, boxes: str, features: str) -> Detected:
    n = count(regions)
    return Detected(decode(features, "features", n), decode(boxes, "boxes", n), (count(width), count(height)))
