"""An export has no captions to retrieve, so its writer drafts some, from plans of likely words.

Shapes: B images, K drafts, L likely words, M steps, T words, N regions, D width, W plan words.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from captionplan.data.vocabulary import PAD
from captionplan.decoding.sampling import sample
from captionplan.methods.wordplan.library import Library
from captionplan.methods.wordplan.writer import PlanStepper, PlanWriter

DRAFTS_A_SEARCH = 800


@torch.no_grad()
def drafts(
    writer: PlanWriter,
    library: Library,
    probabilities: Tensor,
    count: int,
    max_words: int,
    photos: tuple[Tensor, Tensor] | tuple[()] = (),
) -> Tensor:
    """[B, K, T] for `probabilities` [B, W]. `photos` are the regions [B, N, D] and their mask.

    Every image has the same random draws, so that its captions do not depend on its batch.
    """
    tuning = library.tuning
    draws = torch.rand(count, 1 + tuning.draft_steps + max_words, generator=torch.Generator().manual_seed(0))
    for_plans, for_words = draws.to(probabilities.device).split([1 + tuning.draft_steps, max_words], dim=1)
    found = []
    images = torch.arange(len(probabilities), device=probabilities.device)
    for own in images.split(max(1, DRAFTS_A_SEARCH // count)):
        plans = torch.cat([_plans(library, probabilities[image], for_plans) for image in own])
        memory = writer.remember(plans, *(part[own.repeat_interleave(count)] for part in photos))
        stepper = PlanStepper(writer, memory, max_words)
        words = sample(stepper, for_words.repeat(len(own), 1)[:, None], tuning.draft_temperature)[:, 0]
        found.append(F.pad(words, (0, max_words + 1 - words.shape[1]), value=PAD))
    return torch.cat(found).unflatten(0, (-1, count))


def _plans(library: Library, probabilities: Tensor, draws: Tensor) -> Tensor:
    """[K, M] likely words that go together, in their usual order. `draws` [K, 1 + M] are uniform."""
    tuning = library.tuning
    likely, columns = probabilities.float().topk(min(tuning.draft_words, len(probabilities)))
    index = library.index
    assert index.order is not None
    company, order = (table[columns][:, columns] for table in (index.company, index.order))
    # Two names for one thing are both likely, and seldom in one caption.
    fit = company / likely.clamp(min=1e-6)
    fit = fit.maximum(fit.T).clamp(max=1).sqrt()
    lengths = (
        (
            likely.sum()
            * (tuning.shortest_draft + (tuning.longest_draft - tuning.shortest_draft) * draws[:, 0])
        )
        .round()
        .clamp(min=1)
    )
    chances, chosen, real = likely.expand(len(draws), -1), [], []
    for step in range(tuning.draft_steps):
        totals = chances.cumsum(dim=1)
        word = (totals <= draws[:, step + 1, None] * totals[:, -1:]).sum(dim=1).clamp(max=len(likely) - 1)
        chosen.append(word)
        real.append((step < lengths) & (totals[:, -1] > 0))
        chances = chances * fit[word]
    steps, kept = torch.stack(chosen, dim=1), torch.stack(real, dim=1)
    earlier = (order[steps[:, :, None], steps[:, None]] * kept[:, :, None]).sum(dim=1)
    places = earlier.masked_fill(~kept, torch.inf).argsort(dim=1, stable=True)
    return library.words[columns[steps]].masked_fill(~kept, PAD).gather(1, places)
