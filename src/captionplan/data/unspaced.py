"""Scripts that put no spaces between words: Chinese, Japanese, Thai, Lao, Burmese and Khmer."""

import re
import unicodedata
from collections.abc import Sequence

_LETTERS = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
)
_LETTER, _RUN = re.compile(f"[{_LETTERS}]"), re.compile(f"[{_LETTERS}]+")
_UNSPACED = f"[{_LETTERS}\u3001\u3002\uff01-\uff0f\uff1a-\uff1f]"
_GAP = re.compile(f"(?<={_UNSPACED}) (?={_UNSPACED})")
SAMPLE, LONG_RUN = 200, 5  # captions; letters


def is_unsplit(captions: Sequence[str]) -> bool:
    """Whether most of the captions are in such a script, and have not been split into words."""
    sample = captions[:: len(captions) // SAMPLE + 1]
    runs = [_RUN.findall(caption) for caption in sample if not caption.isascii()]
    unsplit = [own for own in runs if 0 < len(own) < 3 and max(map(len, own)) >= LONG_RUN]
    return 2 * len(unsplit) > len(sample)


def closed_up(caption: str) -> str:
    """With no space before a letter of those scripts, or their punctuation, where it follows another."""
    return _GAP.sub("", caption)


def by_character(caption: str) -> str:
    """With spaces around each letter of those scripts. Its marks stay with it, and other words stay whole."""
    pieces: list[str] = []
    for character in caption:
        is_mark = unicodedata.category(character).startswith("M")
        if is_mark and pieces:
            pieces[-1] += character
        else:
            pieces.append(character)
    return "".join(f" {piece} " if _LETTER.match(piece) else piece for piece in pieces)
