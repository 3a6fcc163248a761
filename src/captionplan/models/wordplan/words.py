"""The words of word plans: the captions that a model learns from, and which of their words can be steps."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain

import torch
from stop_words import AVAILABLE_LANGUAGES, get_stop_words
from torch import Tensor

from captionplan.data.dataset import Dataset
from captionplan.data.ragged import Ragged
from captionplan.data.vocabulary import EOS, PAD, SPECIALS, UNK, Vocabulary
from captionplan.models.wordplan.settings import Tuning, WordPlanConfig
from captionplan.models.wordplan.slots import DRAWS, SLOTS, Slots
from captionplan.text.tokens import tokenize

# Which words can be steps of a plan, and a caption's own plan.
# Shapes: S captions, T words, M steps, V vocabulary.

# Shorter than the usual English lists, which hold words that a plan needs, such as "two" and "small".
FUNCTION_WORDS = frozenset(
    """
    a an the and or but then of in on at to with without for from by as into onto over under near next beside
    behind between through across along around up down out off above below against atop inside outside while
    is are was were be been being has have had do does it its 's his her their my our your them they he she
    him this that these those there who which what where some each other another very one all both front top
    side s not no can about just like several many few
    """.split()  # noqa: SIM905
)


def function_words(captions: Iterable[Sequence[str]]) -> frozenset[str]:
    """Those of the language whose list covers the most of the captions' words."""
    counts = Counter(chain.from_iterable(captions))
    others = (frozenset(get_stop_words(name)) for name in AVAILABLE_LANGUAGES if name != "english")
    return max([FUNCTION_WORDS, *others], key=lambda listed: sum(counts[word] for word in listed))


def content_words(vocabulary: Sequence[str], functional: frozenset[str] = FUNCTION_WORDS) -> Tensor:
    """[V] True for a word that can be a step, as UNK can."""
    content = torch.tensor([word[0].isalpha() and word not in functional for word in vocabulary])
    content[UNK] = True
    return content


def first_uses(words: Tensor) -> Tensor:
    """[..., T] True where a caption has not had that word before."""
    return ~(words[..., :, None] == words[..., None, :]).tril(-1).any(dim=-1)


def kept_words(words: Tensor, keep: Tensor, most: int) -> Tensor:
    """[..., M] the first `most` of the `words` [..., T] where `keep` is set, and then PAD."""
    order = (~keep).byte().argsort(dim=-1, stable=True)[..., :most]
    return words.masked_fill(~keep, PAD).gather(-1, order)


def training_plans(
    words: Tensor, content: Tensor, draws: Tensor, tuning: Tuning, slots: Slots | None = None
) -> tuple[Tensor, Tensor]:
    """The captions [S, T], with a few words hidden, and for each some of its content words, in order.

    `draws` [S, T + 1] are uniform in [0, 1), with DRAWS more for `slots`.
    """
    share = tuning.least_kept + (tuning.most_kept - tuning.least_kept) * draws[:, :1]
    chance, always = draws[:, 1 : words.shape[1] + 1], torch.zeros_like(words, dtype=torch.bool)
    if slots is not None:
        words, always, is_short = slots(words, draws[:, -DRAWS:])
        share = share.masked_fill(is_short, 1)
        always |= (words == EOS) & (share >= 1)
    keep = content[words] & first_uses(words) & (chance < share) & ~always
    words = words.masked_fill(keep & (chance < tuning.hidden_steps * share), UNK)
    return words, kept_words(words, keep | always, tuning.max_steps)


def follows(plan: Sequence[object], caption: Sequence[object]) -> bool:
    """Whether the caption has all of the plan's words, and none of them before its turn."""
    left = list(plan)
    for word in caption:
        if left and word == left[0]:
            left.pop(0)
        elif word in left:
            return False
    return not left


def unpadded(ids: Sequence[int]) -> list[int]:
    return [word for word in ids if word not in (PAD, EOS)]


# All the captions that a model learns from: the training references, and then the text.


def read_corpus(dataset: Dataset, with_text: bool) -> list[list[str]]:
    references = (tokenize(text) for i in dataset.split("train") for text in dataset.images[i].references)
    return [*references, *(dataset.text.read() if dataset.text and with_text else ())]


def choose_vocabulary(dataset: Dataset, config: WordPlanConfig) -> Vocabulary:
    counts = Counter(chain.from_iterable(read_corpus(dataset, config.text)))
    known = set(dataset.vocabulary.words)
    words = [word for word, count in counts.items() if count >= config.tuning.min_count or word in known]
    slots = SLOTS.values() if config.names_things else ()
    commonest = sorted(set(words) - set(SPECIALS), key=lambda word: (-counts[word], word))
    return Vocabulary([*[*SPECIALS, *commonest][: config.vocabulary], *slots])


def encoded(captions: list[list[str]], vocabulary: Vocabulary, max_words: int) -> Ragged:
    """As in a batch, a caption that is cut short has no end token."""
    ids = {word: i for i, word in enumerate(vocabulary.words) if i > UNK}
    rows = []
    for words in captions:
        row = [ids.get(word, UNK) for word in words[:max_words]]
        rows.append(row if len(words) > max_words else [*row, EOS])
    return Ragged.of(rows)
