"""Captions in another order than people wrote them, so that a model learns to follow unusual plans.

References nearly always name the actor first. With "on the grass a dog runs" under the plan (grass, dog),
the plan is all that tells the model how to begin.

Shapes: S captions, T words or steps.
"""

import torch
from torch import Tensor, nn

from captionplan.annotate.fronting import Movable, movable
from captionplan.data.batch import Batch
from captionplan.data.dataset import Dataset


class Fronting(nn.Module):
    phrases: Tensor  # [the dataset's captions, 3]
    offsets: Tensor

    def __init__(self, dataset: Dataset, max_words: int) -> None:
        super().__init__()
        known, found = dataset.vocabulary.words, []
        for caption in range(len(dataset.tokens)):
            words = [known[i] if i < len(known) else "" for i in dataset.tokens[caption].tolist()]
            whole = len(words) <= max_words
            found.append(movable(words, dataset.mention_words[caption].tolist()) if whole else Movable())
        self.register_buffer("phrases", torch.tensor(found), persistent=False)
        self.register_buffer("offsets", torch.from_numpy(dataset.caption_offsets), persistent=False)

    def forward(self, batch: Batch, chosen: Tensor) -> Batch:
        """The batch with the `chosen` [S] captions' movable phrases, and their regions, put first."""
        image = batch.captions.image
        within = torch.arange(len(image), device=image.device) - torch.searchsorted(image, image)
        start, end, step = (self.phrases[self.offsets[batch.images[image]] + within] * chosen[:, None]).T
        words, plans = batch.captions.words, batch.plans
        return batch._replace(
            captions=batch.captions.reworded(words.gather(1, _to_front(words.shape[1], start, end))),
            plans=plans.reorder(_to_front(plans.regions.shape[1], step, step + 1)),
        )


def _to_front(length: int, start: Tensor, end: Tensor) -> Tensor:
    """[S, length] the order that moves each row's span to its beginning."""
    place, start, end = torch.arange(length, device=start.device), start[:, None], end[:, None]
    later = torch.where(place < end, place - (end - start), place)
    return torch.where(place < end - start, place + start, later)
