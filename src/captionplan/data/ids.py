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


def _split(image_id: str) -> tuple[list[str], tuple[str, str, str]]:
    """An id's folders, and its last part from the strictest spelling to the loosest: name, stem, number."""
    *folders, name = unicodedata.normalize("NFC", image_id).replace("\\", "/").casefold().split("/")
    stem = name.rpartition(".")[0] if name.endswith(PHOTO_SUFFIXES) else name
    number = _NUMBER.fullmatch(stem)
    spellings = name, stem, number[1] if number else stem
    return [folder for folder in folders if folder not in ("", ".")], spellings


class IdIndex:
    """Finds an id among `ids`, with or without its folder, extension, letter case or COCO prefix.

    Either side may leave folders out, but those that both give must agree: cameras reuse file names.
    """

    def __init__(self, ids: Sequence[str]) -> None:
        self.ids = ids
        self._exact = {image_id: row for row, image_id in enumerate(ids)}
        self._whole: dict[tuple[object, ...], list[int]] = defaultdict(list)
        self._tails: dict[tuple[object, ...], list[int]] = defaultdict(list)  # with outer folders left out
        for row, image_id in enumerate(ids):
            folders, spellings = _split(image_id)
            for spelling in enumerate(spellings):
                self._whole[*spelling, *folders].append(row)
                for start in range(1, len(folders) + 1):
                    self._tails[*spelling, *folders[start:]].append(row)

    def find(self, image_id: str) -> int | None:
        if image_id in self._exact:
            return self._exact[image_id]
        folders, spellings = _split(image_id)
        for spelling in enumerate(spellings):
            fits = [self._whole.get((*spelling, *folders[start:])) for start in range(len(folders) + 1)]
            fits.insert(1, self._tails.get((*spelling, *folders)))
            if rows := next(filter(None, fits), None):
                if len(rows) > 1:
                    rivals = some([self.ids[row] for row in rows])
                    raise InputError(
                        f"The id {image_id} could mean any of {rivals}. Write it as one of those."
                    )
                return rows[0]
        return None
