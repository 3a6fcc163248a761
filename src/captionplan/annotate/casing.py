"""From a model's lower-case words back to a sentence, with the capitals that people gave them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from captionplan.data.tokenizer import as_text, as_words, written_words
from captionplan.data.unspaced import closed_up

_STOPS = (".", "!", "?", "\u061f", "\u06d4", "\u0964", "\u3002")
_ARTICLES = ("a", "an", "the")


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
    return {form.lower(): form for form in forms if form.lower() not in (form, *_ARTICLES)}


def as_sentence(caption: str, spellings: Mapping[str, str]) -> str:
    words = as_words(as_text(caption))
    text = closed_up(as_text(" ".join(spellings.get(word, word) for word in words)))
    if words and words[0] not in spellings:  # "iPhone" keeps its small letter
        text = text[:1].title() + text[1:]
    return text if text.endswith(_STOPS) else f"{text}."
