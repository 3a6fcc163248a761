"""Whether captions say what their typed plans asked for."""

from collections.abc import Sequence
from itertools import pairwise

from captionplan.text.lexicon import Lexicon, Name


def obedience(
    plans: Sequence[Sequence[Name]], captions: Sequence[Sequence[str]], lexicon: Lexicon
) -> dict[str, float]:
    """The shares of captions that mention every planned thing, and that first mention them in order."""
    mentioned = in_order = 0
    for plan, words in zip(plans, captions, strict=True):
        starts = [span.start for name in plan if (span := lexicon.first_mention(name, words))]
        if len(starts) == len(plan):
            mentioned += 1
            in_order += all(a < b for a, b in pairwise(starts))
    return {"mentioned": mentioned / len(plans), "in_order": in_order / len(plans)}
