"""A library of the writer's own sentences, so that a model can be shared without its training captions."""

import torch

from captionplan.data.ragged import Ragged
from captionplan.data.vocabulary import EOS, UNK
from captionplan.decoding.sampling import sample
from captionplan.methods.wordplan.network import WordPlan
from captionplan.methods.wordplan.words import first_uses, kept_words, unpadded
from captionplan.progress import track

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
