"""Captions to words, as the Penn Treebank tokenizer in pycocoevalcap splits them.

Training and scoring share it, so the reward that SCST raises is the score that is reported.
"""

import re
import unicodedata
from functools import lru_cache

BRACKETS = {"(": "-lrb-", ")": "-rrb-", "[": "-lsb-", "]": "-rsb-", "{": "-lcb-", "}": "-rcb-"}

_TYPOGRAPHY = str.maketrans(
    {
        "\u2018": "'",
        "\u2019": "'",
        "\u00ad": None,
        "£": "#",
        "€": "$",
        "½": " 1/2 ",
        "¼": " 1/4 ",
        "¾": " 3/4 ",
    }
)
_ENTITIES = {"&amp;": "&", "&quot;": '"', "&apos;": "'", "&lt;": "<", "&gt;": ">"}
_ABBREVIATIONS = (
    "mr|mrs|ms|dr|prof|gen|sgt|capt|lt|rev|gov|sen|jr|sr|st|mt|ft|rd|ave|blvd|vs|etc|inc|co|corp|ltd|bros|dept"
    "|jan|feb|apr|aug|sep|sept|oct|nov|dec|calif|fla|ky|va"
)
_CLITIC = r"(?:'(?:s|re|ve|ll|d|m)|n't)\b"
_RUN = rf"(?:(?!{_CLITIC})[^\W_])+"
_TOKEN = re.compile(
    rf"""
      -[lr][rsc]b-                        # a bracket that is already escaped
    | </?[a-z][a-z0-9_]*>                 # <unk>
    | {_CLITIC} | 'n\b'? | '\d0s\b | '(?:em|til|cause)\b | y'(?=all\b)
    | (?-i:[A-Z]+(?:&[A-Z]+)+)            # AT&T
    | [a-z](?:\.[a-z])+\b\.? | [a-z]\.(?![a-z0-9])    # u.s.  w.
    | (?:{_ABBREVIATIONS})\.(?![a-z])
    | \d+(?:[.,:]\d+)+(?:-{_RUN})* | (?<![\w.+-])[-+.]\d+\b    # 1,000  3.5  10:30  -5
    | can(?=not\b) | (?:gon|wan)(?=na\b) | got(?=ta\b) | (?:lem|gim)(?=me\b)
    | [a-z]{{1,20}}[aeiouy]'[aeiou][a-z]*        # ma'am
    | [\#@][a-z]\w*
    | (?:[odl]'(?=[a-z]{{2}}))?{_RUN}(?:(?:[-/_]|[.!?](?=[a-z])){_RUN})*
    | [?!]{{2,}} | \*+ | \#+ | _+ | << | >>
    | [][(){{}}$%&+=<>@/\\^|~°©®™·•]
    """,
    re.VERBOSE | re.IGNORECASE,
)
# After a single letter a dot is an initial's, unless a sentence ends there.
_FULL_STOP = re.compile(
    r"\.(?<=(?<![\w.])[A-Za-z]\.)(?=\s*$|\s+(?:An?|The|Th(?:is|ere|ey|at|ese)|It|He|She|In|One|Some|Many)\s)"
)


def tokenize(caption: str) -> list[str]:
    """Lower-case words, with the punctuation that pycocoevalcap drops left out."""
    return [word for piece in _FULL_STOP.sub("", caption).split() for word in _words(piece)]


@lru_cache(maxsize=2**16)
def _words(piece: str) -> tuple[str, ...]:
    text = re.sub("|".join(_ENTITIES), lambda entity: _ENTITIES[entity[0]], piece)
    tokens = _TOKEN.findall(unicodedata.normalize("NFC", text).translate(_TYPOGRAPHY))
    return tuple(BRACKETS.get(token, token.lower()) for token in tokens)
