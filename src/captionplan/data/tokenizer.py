"""Captions to words, as the Penn Treebank tokenizer in pycocoevalcap splits them.

Training and scoring share it, so the reward that SCST raises is the score that is reported.
"""

import re
import unicodedata

_TYPOGRAPHY = str.maketrans({"\u2018": "'", "\u2019": "'", "\u00ad": None})
BRACKETS = {"(": "-lrb-", ")": "-rrb-", "[": "-lsb-", "]": "-rsb-", "{": "-lcb-", "}": "-rcb-"}
_CLITIC = r"(?:'(?:s|re|ve|ll|d|m)|n't)\b"
_RUN = rf"(?:(?!{_CLITIC})[^\W_])+"
_TOKEN = re.compile(
    rf"""
      -[lr][rsc]b-                        # a bracket that is already escaped
    | <unk>
    | {_CLITIC} | 'n' | '\d0s\b
    | (?:[a-z]\.){{2,}}                   # u.s.
    | (?:mr|mrs|ms|dr|st|mt|jr|vs|etc|inc|ave|blvd)\.
    | \d+(?:[.,:]\d+)+(?:-{_RUN})*        # 1,000  3.5  10:30
    | can(?=not\b)
    | (?:[odl]'(?=[a-z]{{2}}))?{_RUN}(?:(?:[-/_]|\.(?=[a-z])){_RUN})*
    | [?!]{{2,}}
    | [][(){{}}$%&#*+=<>@/\\^_|~]
    """,
    re.VERBOSE,
)


def tokenize(caption: str) -> list[str]:
    """Lower-case words, with the punctuation that pycocoevalcap drops left out."""
    text = unicodedata.normalize("NFC", caption).lower().translate(_TYPOGRAPHY)
    return [BRACKETS.get(token, token) for token in _TOKEN.findall(text)]
