"""From a caption to its words, and from words back to a sentence."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, lru_cache

# Scripts that put no spaces between words: Chinese, Japanese, Thai, Lao, Burmese and Khmer.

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


# Captions to words, as the Penn Treebank tokenizer in pycocoevalcap splits them.
# Training and scoring share it, so the reward that SCST raises is the score that is reported. People are
# shown `as_text` of the words, which splits into the same words again.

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
# The punctuation of other scripts that pycocoevalcap keeps as words, such as Hindi's danda.
_KEPT = (
    "\u00a1\u00bf\u037e\u0387\u0589\u05be\u05c0\u05c3\u05c6\u05f3\u05f4\u060c\u061b\u061e\u061f\u066a\u06d4"
    "\u0700-\u070d\u0964\u0965\u0e4f\u3001\u3002\u30fb\uff01-\uff0f\uff1a-\uff20\uff3b-\uff40\uff5b-\uff65"
)
_TOKEN = r"""
      -[lr][rsc]b-                        # a bracket that is already escaped
    | </?[a-z][a-z0-9_]*>                 # <unk>
    | CLITIC | 'n\b'? | '\d0s\b | '(?:em|til|cause)\b | y'(?=all\b)
    | (?-i:[A-Z]+(?:&[A-Z]+)+)            # AT&T
    | [a-z](?:\.[a-z])+\b\.? | [a-z]\.(?![a-z0-9])    # u.s.  w.
    | (?:ABBREVIATIONS)\.(?![a-z])
    | \d+(?:[.,:]\d+)+(?:-RUN)* | (?<![\w.+-])[-+.]\d+\b    # 1,000  3.5  10:30  -5
    | can(?=not\b) | (?:gon|wan)(?=na\b) | got(?=ta\b) | (?:lem|gim)(?=me\b)
    | [a-z]{1,20}[aeiouy]'[aeiou][a-z]*        # ma'am
    | [\#@][a-z]\w*
    | (?:[odl]'(?=[a-z]{2}))?RUN(?:(?:[-/_]|[.!?](?=[a-z]))RUN)*
    | [?!]{2,} | \*+ | \#+ | _+ | << | >>
    | [][(){}$%&+=<>@/\\^|~°©®™·•KEPT]
"""
# After a single letter a dot is an initial's, unless a sentence ends there.
_FULL_STOP = re.compile(
    r"\.(?<=(?<![\w.])[A-Za-z]\.)(?=\s*$|\s+(?:An?|The|Th(?:is|ere|ey|at|ese)|It|He|She|In|One|Some|Many)\s)"
)
_ESCAPED = re.compile("|".join(BRACKETS.values()))
_UNESCAPED = {token: bracket for bracket, token in BRACKETS.items()}
# The spaces that only the scorer puts in.
_SPLIT = re.compile(
    r"""  (?<=[^\W_])\ (?=CLITIC(?!\S)) | (?<=\S)\ (?=[])}\u060c\u061f\u06d4\u0964])
        | (?<=[\[({\u00a1\u00bf])\ (?=\S)
        | (?<=\d)\ (?=[%°]) | (?<=\$)\ (?=\d) | (?<=\by')\ (?=all\b)
        | (?<!\S)can\ (?=not(?!\S)) | (?<!\S)(?:gon|wan)\ (?=na(?!\S)) | (?<!\S)got\ (?=ta(?!\S))
        | (?<!\S)(?:lem|gim)\ (?=me(?!\S))
    """.replace("CLITIC", _CLITIC),
    re.VERBOSE | re.IGNORECASE,
)


def tokenize(caption: str) -> list[str]:
    """Lower-case words, with the punctuation that pycocoevalcap drops left out."""
    return [word for piece in _FULL_STOP.sub("", caption).split() for word in _words(piece)]


def as_text(words: str) -> str:
    """`a dog's (red) toy` from `a dog 's -lrb- red -rrb- toy`. Text that is plain already stays as it is."""
    return _SPLIT.sub(lambda gap: gap[0].rstrip(), _ESCAPED.sub(lambda token: _UNESCAPED[token[0]], words))


def as_words(text: str) -> list[str]:
    """Undoes `as_text`. Unlike `tokenize`, it leaves whole any word of a vocabulary, such as `at&t`."""
    return [
        word
        for piece in text.split()
        for word in (_words(piece) if as_text(" ".join(_words(piece))) == piece else [piece])
    ]


@lru_cache(maxsize=2**16)
def _words(piece: str) -> tuple[str, ...]:
    return tuple(BRACKETS.get(token, token.lower()) for token in written_words(piece))


def written_words(piece: str) -> list[str]:
    """The words of some text with no space in it, with their capitals."""
    text = re.sub("|".join(_ENTITIES), lambda entity: _ENTITIES[entity[0]], piece)
    return _tokens(piece.isascii()).findall(unicodedata.normalize("NFC", text).translate(_TYPOGRAPHY))


@cache
def _tokens(in_ascii: bool) -> re.Pattern[str]:
    """A letter may carry marks, such as Hindi's vowels. `\\w` lacks them, and listing them is slow."""
    parts = {
        "RUN": r"(?:(?!CLITIC)[^\W_])+",
        "CLITIC": _CLITIC,
        "ABBREVIATIONS": _ABBREVIATIONS,
        "KEPT": _KEPT,
    }
    if not in_ascii:
        codes = (*range(0x300, 0xFE00), *range(0xFE10, 0x1F000))  # between them are emoji's selectors
        marks = "".join(chr(code) for code in codes if unicodedata.category(chr(code)) in ("Mn", "Mc"))
        parts["RUN"] = r"(?:(?!CLITIC)[^\W_]MARKS*)+"
        parts["MARKS"] = f"[{marks}]"
    pattern = _TOKEN
    for name, part in parts.items():
        pattern = pattern.replace(name, part)
    return re.compile(pattern, re.VERBOSE | re.IGNORECASE)


# From a model's lower-case words back to a sentence, with the capitals that people gave them.

_STOPS = (".", "!", "?", "\u061f", "\u06d4", "\u0964", "\u3002")
ARTICLES = ("a", "an", "the")


def usual_spellings(captions: Iterable[str]) -> dict[str, str]:
    """The words that are mostly written with capitals, such as "Hund", "London" and "TV".

    A capital that starts a sentence says nothing about that, and nor does a caption that is all in one case.
    """
    seen: dict[str, Counter[str]] = defaultdict(Counter)
    for caption in captions:
        if caption.islower() or caption.isupper():
            continue
        starts = True
        for piece in caption.split():
            last = ""
            for last in written_words(piece):
                if not starts or last[1:] != last[1:].lower():
                    seen[last.lower()][last] += 1
                starts = starts and not any(map(str.isalnum, last))
            is_short = last.endswith(".")  # as "Mr." is
            starts = starts or (piece.rstrip("\"')").endswith((*_STOPS, ":")) and not is_short)
    usual = {word: forms.most_common(1)[0][0] for word, forms in seen.items()}
    return {word: form for word, form in usual.items() if form != word}


def typed_spellings(texts: Iterable[str]) -> dict[str, str]:
    """The words that were typed with capitals, in a plan or a phrase. "A" and "The" merely start one."""
    forms = (form for text in texts for piece in text.split() for form in written_words(piece))
    return {form.lower(): form for form in forms if form.lower() not in (form, *ARTICLES)}


def as_sentence(caption: str, spellings: Mapping[str, str], names: Sequence[str] = ()) -> str:
    """`spellings` are of words. Each of `names` is written to the letter, where the caption has its words."""
    words = as_words(as_text(caption))
    text = closed_up(as_text(" ".join(spellings.get(word, word) for word in words)))
    if words and words[0] not in spellings:  # "iPhone" keeps its small letter
        text = text[:1].title() + text[1:]
    for name in names:
        plain = re.escape(closed_up(as_text(" ".join(tokenize(name)))))
        if found := re.search(rf"(?i)(?<!\w){plain}(?!\w)", text):
            spelt = name[:1].title() + name[1:] if name.islower() and not found.start() else name
            text = text[: found.start()] + spelt + text[found.end() :]
    return text if text.endswith(_STOPS) else f"{text}."
