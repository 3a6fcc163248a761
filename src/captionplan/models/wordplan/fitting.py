"""The planner's closed-form parts, fitted to a dataset: its library, its tower's means and its probe.

A planner that comes from another dataset keeps what it knows, unless the captions are in another language.
Shapes: B images, A training photos, V vocabulary, W plan words.
"""

from collections.abc import Iterator
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from captionplan.data.batch import Batch, Captions, Scaling
from captionplan.data.batching import Batches, in_batches
from captionplan.data.dataset import Dataset
from captionplan.data.ragged import Ragged
from captionplan.data.vocabulary import EOS, UNK
from captionplan.models.search.sampling import sample
from captionplan.models.stages.stage import Task
from captionplan.models.wordplan.cues import summary, word_vectors
from captionplan.models.wordplan.library import Library
from captionplan.models.wordplan.network import WordPlan, drafts
from captionplan.models.wordplan.settings import WordPlanConfig
from captionplan.models.wordplan.words import (
    content_words,
    encoded,
    first_uses,
    function_words,
    kept_words,
    read_corpus,
    unpadded,
)
from captionplan.runtime.errors import InputError
from captionplan.runtime.progress import say, track
from captionplan.text.lexicon import likely_nouns

PHOTOS_A_PASS = 200
REHEARSED_WORDS, DRAFTS_A_WORD = 500, 8
SAME_LANGUAGE = 0.5  # the share of the new captions' words that the library has to have
NEW_SHARE, MOST_REPEATS = 0.1, 20  # new captions are repeated towards that share of an old library's size


@torch.no_grad()
def fit_planner(network: WordPlan, task: Task) -> Tensor:
    """Returns [W], True for the plan words that a training photo's captions have."""
    library, new = network.planner.library, _library_of(task, network.config)
    inherited = len(library.words) > 0 and not torch.equal(library.source, new.source)
    if inherited and _share_known(new, library) >= SAME_LANGUAGE:
        return _extend(network, new, task)
    if inherited:
        say("Most of the captions' words are new to the model, so it will plan from these captions alone.")
    library.load_state_dict(new.state_dict())
    network.planner.tower.store(vectors=_vectors(library.words, network, task))
    named = _fit_to_photos(network, task)
    if not inherited:  # an inherited writer has learnt to read regions in its own scaling
        rows = [task.dataset.images[image].row for image in _anchors(network, task)]
        network.mean, network.spread, *_ = Scaling.measure(task.dataset.features.sample(rows))
    return named


def word_shares(library: Library, captions: Captions, images: int) -> Tensor:
    """[B, W] the share of each image's captions that have each plan word."""
    has = torch.zeros(len(captions.words), len(library.words) + 1, device=captions.words.device)
    has.scatter_(1, library.columns(captions.words), 1.0)
    totals = has.new_zeros(images, has.shape[1]).index_add_(0, captions.image, has)
    return totals[:, :-1] / captions.image.bincount(minlength=images)[:, None]


def nouns_of(corpus: list[list[str]], dataset: Dataset) -> Tensor:
    """[V]"""
    nouns = likely_nouns(corpus).union(chain.from_iterable(map(str.split, dataset.features.kind.objects)))
    return torch.tensor([word in nouns for word in dataset.vocabulary.words])


def _library_of(task: Task, config: WordPlanConfig) -> Library:
    dataset = task.dataset
    corpus, vocabulary = read_corpus(dataset, config.text), dataset.vocabulary
    captions = encoded(corpus, vocabulary, task.max_words)
    content = content_words(vocabulary.words, function_words(corpus))
    tokens = torch.from_numpy(captions.values)
    counts = tokens.bincount(minlength=len(content)) * content
    counts[UNK] = 0
    if not counts.any():
        raise InputError(f"The captions in {dataset.folder} have no word to plan. Raise model.vocabulary.")
    commonest = counts.argsort(descending=True, stable=True)
    library = Library(config.tuning)
    library.store(
        tokens=tokens,
        offsets=torch.from_numpy(captions.offsets),
        content=content,
        things=nouns_of(corpus, dataset),
        words=commonest[: min(config.plan_words, int(counts.count_nonzero()))],
        source=torch.tensor(list(dataset.fingerprint.encode())),
    )
    return library


def _share_known(new: Library, old: Library) -> float:
    return float((old.uses[new.tokens[new.tokens > UNK]] > 0).float().mean())


def _vectors(words: Tensor, network: WordPlan, task: Task) -> Tensor:
    texts = [task.dataset.vocabulary.words[word] for word in words.tolist()]
    return task.ranks.from_leader(
        lambda: word_vectors(task.dataset.features.kind, texts, network.tuning.prompt)
    )


def _fit_to_photos(network: WordPlan, task: Task) -> Tensor:
    planner, summaries, shares, matches, wholes = network.planner, [], [], [], []
    for batch in _batches(network, task):
        summaries.append(summary(batch.regions))
        shares.append(word_shares(planner.library, batch.captions, len(batch.images)))
        if planner.tower.present:
            matches.append(planner.tower.matches(batch.regions))
            wholes.append(batch.regions.features[:, 0])
    planner.probe.fit(torch.cat(summaries), torch.cat(shares))
    if matches:
        planner.tower.fit(torch.cat(matches), torch.cat(wholes))
    return torch.cat(shares).any(dim=0)


def _extend(network: WordPlan, new: Library, task: Task) -> Tensor:
    planner, library = network.planner, network.planner.library
    # A few captions among very many would never be retrieved.
    size = int(library.statistics.captions) if library.statistics.present else library.size
    repeats = min(max(round(NEW_SHARE * size / new.size), 1), MOST_REPEATS)
    if not library.size:
        _draft_for_rehearsal(network)
    ends = library.offsets[-1] + new.offsets.diff().repeat(repeats).cumsum(0)
    unmet = library.uses == 0
    content = torch.where(unmet, new.content, library.content)
    added = new.words[content[new.words] & ~torch.isin(new.words, library.words)]
    library.store(
        tokens=torch.cat([library.tokens, new.tokens.repeat(repeats)]),
        offsets=torch.cat([library.offsets, ends]),
        content=content,
        things=library.things | new.things,
        words=torch.cat([library.words, added]),
        source=torch.zeros(0),
    )
    if library.statistics.present:
        library.count(new, repeats)
    if planner.tower.present and len(added):
        planner.tower = planner.tower.including(_vectors(added, network, task))

    summaries, shares = [], []
    for batch in _batches(network, task):
        summaries.append(summary(batch.regions))
        shares.append(word_shares(library, batch.captions, len(batch.images)))
    planner.probe.extend(torch.cat(summaries), torch.cat(shares))
    return planner.probe.probed | torch.cat(shares).any(dim=0)


def _draft_for_rehearsal(network: WordPlan) -> None:
    """An export has no captions to keep its writer from forgetting, so it writes some around common words."""
    library, training = network.planner.library, network.training
    likely = library.index.company[:REHEARSED_WORDS].clone().fill_diagonal_(1)
    found = drafts(network.eval().writer, library, likely, DRAFTS_A_WORD, network.max_words)
    network.train(training)
    kept = Ragged.of([[*unpadded(words), EOS] for words in found.flatten(0, 1).tolist()])
    library.store(tokens=torch.from_numpy(kept.values), offsets=torch.from_numpy(kept.offsets))


def _anchors(network: WordPlan, task: Task) -> list[int]:
    training = np.random.default_rng(0).permutation(task.dataset.split("train")).tolist()
    return sorted(training[: network.config.probe_photos])


def _batches(network: WordPlan, task: Task) -> Iterator[Batch]:
    batches = Batches(task.dataset, None, task.max_words)
    return (batches[chosen] for chosen in in_batches(_anchors(network, task), PHOTOS_A_PASS))


# A library of the writer's own sentences, so that a model can be shared without its training captions.

CAPTIONS_A_SEARCH = 256
TEMPERATURE = 0.7  # the likeliest sentences alone vary less than references, and cost 4 points of CIDEr-D


@torch.no_grad()
def rewrite_library(network: WordPlan, max_words: int) -> None:
    """Each caption is written anew from its plan. One that comes out as any of the originals is dropped."""
    library, writer = network.planner.library, network.writer
    originals, rewritten = set[tuple[int, ...]](), list[list[int]]()
    generator = torch.Generator().manual_seed(0)
    batches = torch.arange(library.size, device=library.tokens.device).split(CAPTIONS_A_SEARCH)
    for numbers in track(batches, "Rewriting the library", library.size, len):
        captions = library.captions(numbers)
        steps = library.content[captions] & first_uses(captions) & (captions != UNK)
        stepper = network.stepper(
            writer.remember(kept_words(captions, steps, network.tuning.max_steps)), max_words
        )
        originals.update(tuple(unpadded(words)) for words in captions.tolist())
        draws = torch.rand(len(numbers), 1, max_words, generator=generator).to(numbers.device)
        rewritten += map(unpadded, sample(stepper, draws, TEMPERATURE)[:, 0].tolist())
    kept = Ragged.of([[*words, EOS] for words in rewritten if tuple(words) not in originals])
    library.store(tokens=torch.from_numpy(kept.values), offsets=torch.from_numpy(kept.offsets))
