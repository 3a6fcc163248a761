"""Scheduled sampling (Bengio et al. 2015): a captioner reads some words of its own in place of a reference's.

They are drawn step by step with no gradient, each given the mixed words before it. One teacher-forced pass
then reads them, so it works for any captioner.

Shapes: S captions, T words, R rows of the stepper, C captions a row.
"""

import torch
from torch import Tensor

from captionplan.data.batch import Captions
from captionplan.data.packing import Layout
from captionplan.data.vocabulary import PAD
from captionplan.decoding.sampling import draw
from captionplan.decoding.stepper import Stepper, first_step, word_log_probs


@torch.no_grad()
def with_own_words(stepper: Stepper, captions: Captions, own: Tensor, draws: Tensor) -> Captions:
    """A word is replaced where `own` [S, T] is set, by the one that `draws` [S, T] in [0, 1) picks."""
    words, rows = captions.words.clone(), torch.arange(stepper.rows, device=stepper.device)
    # A model that plans has a row for each caption, and any other has one for each image.
    layout = Layout.grouping(rows if stepper.rows == len(words) else captions.image, stepper.rows)
    log_probs = first_step(stepper).expand(-1, layout.width, -1)
    stepper.keep(rows, rows.new_zeros(layout.rows, layout.width))
    for t in range(words.shape[1] - 1):
        if t > 0:
            log_probs = word_log_probs(stepper.step(layout.spread(words[:, t - 1, None])[..., 0]))
        drawn = draw(layout.pack(log_probs).exp(), draws[:, t, None])
        words[:, t] = drawn.where(own[:, t] & (words[:, t] != PAD), words[:, t])
    return captions.reworded(words)
