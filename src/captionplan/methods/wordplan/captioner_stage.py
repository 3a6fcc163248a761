"""Stage 3: the writer learns to fill a plan's gaps from the photo, and keeps reading some text."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from captionplan.data.batch import Batch
from captionplan.data.vocabulary import PAD
from captionplan.errors import InputError
from captionplan.methods.wordplan.network import WordPlan
from captionplan.methods.wordplan.stage import writing_loss
from captionplan.settings import bounded
from captionplan.stages.captioner import CaptionerSettings, CaptionerStage


@dataclass(frozen=True)
class MixedSettings(CaptionerSettings):
    text_captions: int = bounded(2, 0, 100)  # from the library, for each image of a batch

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.scheduled_sampling:
            raise InputError("Word plans have no scheduled sampling, which would drop a plan's words.")


class MixedCaptionerStage(CaptionerStage):
    model: WordPlan
    Settings = MixedSettings
    settings: MixedSettings

    def loss(self, batch: Batch) -> Tensor:
        network, share, (words, image) = self.model, batch.share, batch.captions
        library, width = network.planner.library, self.task.max_words + 1
        regions, mask = network.see(batch.regions)[image], batch.regions.mask[image]
        # Drawn for the whole batch, so that a caption gets the same plan on whichever rank it is.
        draws = torch.rand(share.captions, width + 1, generator=self.generator)
        draws = draws[share.first_caption :][: len(words)]

        if self.training and (each := self.settings.text_captions):
            own = slice(each * share.first_image, each * (share.first_image + len(batch.images)))
            numbers = torch.randint(library.size, (each * share.images,), generator=self.generator)[own]
            draws = torch.cat(
                [draws, torch.rand(each * share.images, width + 1, generator=self.generator)[own]]
            )
            text = library.captions(numbers.to(self.device))[:, :width]
            longest = max(words.shape[1], text.shape[1])
            words = torch.cat(
                [F.pad(part, (0, longest - part.shape[1]), value=PAD) for part in (words, text)]
            )
            regions = F.pad(regions, (0, 0, 0, 0, 0, len(text)))
            mask = F.pad(mask, (0, 0, 0, len(text)), value=False)

        smoothing = self.settings.label_smoothing if self.training else 0.0
        total = writing_loss(network, words, library.content, draws, (regions, mask), smoothing)
        return share.mean(total, share.captions)
