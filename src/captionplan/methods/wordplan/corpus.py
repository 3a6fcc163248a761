"""All the captions that a model learns from: the training references, and then the text."""

from collections import Counter
from itertools import chain

from captionplan.data.dataset import Dataset
from captionplan.data.ragged import Ragged
from captionplan.data.tokenizer import tokenize
from captionplan.data.vocabulary import EOS, SPECIALS, UNK, Vocabulary
from captionplan.methods.wordplan.settings import WordPlanConfig


def read_corpus(dataset: Dataset, with_text: bool) -> list[list[str]]:
    references = (tokenize(text) for i in dataset.split("train") for text in dataset.images[i].references)
    return [*references, *(dataset.text.read() if dataset.text and with_text else ())]


def choose_vocabulary(dataset: Dataset, config: WordPlanConfig) -> Vocabulary:
    counts = Counter(chain.from_iterable(read_corpus(dataset, config.text)))
    known = set(dataset.vocabulary.words)
    words = [word for word, count in counts.items() if count >= config.tuning.min_count or word in known]
    commonest = sorted(set(words) - set(SPECIALS), key=lambda word: (-counts[word], word))
    return Vocabulary([*SPECIALS, *commonest][: config.vocabulary])


def encoded(captions: list[list[str]], vocabulary: Vocabulary, max_words: int) -> Ragged:
    """As in a batch, a caption that is cut short has no end token."""
    ids = {word: i for i, word in enumerate(vocabulary.words) if i > UNK}
    rows = []
    for words in captions:
        row = [ids.get(word, UNK) for word in words[:max_words]]
        rows.append(row if len(words) > max_words else [*row, EOS])
    return Ragged.of(rows)
