"""The one rule that joins image ids across files."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

from captionplan.errors import InputError, some

PHOTO_SUFFIXES = (
    ".jpg", ".jpeg", ".jfif", ".png", ".webp", ".heic", ".heif", ".avif", ".bmp", ".gif", ".tif", ".tiff",
)  # fmt: skip

_NUMBER = re.compile(r"(?:coco_[a-z]+\d{4}_)?0*(\d+)")


def _spellings(image_id: str) -> tuple[str, ...]:
    """An id from its strictest form to its loosest: as given, path, file name, stem, number."""
    path = unicodedata.normalize("NFC", image_id).replace("\\", "/").casefold()
    name = path.rpartition("/")[2]
    stem = name.rpartition(".")[0] if name.endswith(PHOTO_SUFFIXES) else name
    number = _NUMBER.fullmatch(stem)
    return image_id, path, name, stem, number[1] if number else stem


class IdIndex:
    """Finds an id among `ids`, with or without its folder, extension, letter case or COCO prefix."""

    def __init__(self, ids: Sequence[str]) -> None:
        self.ids = ids
        self._rows: dict[tuple[int, str], list[int]] = defaultdict(list)
        for row, image_id in enumerate(ids):
            for key in enumerate(_spellings(image_id)):
                self._rows[key].append(row)

    def find(self, image_id: str) -> int | None:
        for key in enumerate(_spellings(image_id)):
            rows = self._rows.get(key, [])
            if len(rows) > 1:
                rivals = some([self.ids[row] for row in rows])
                raise InputError(f"The id {image_id} could mean any of {rivals}. Write it as one of those.")
            if rows:
                return rows[0]
        return None
