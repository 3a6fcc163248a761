"""NIC, "Show and Tell" (Vinyals et al., CVPR 2015): an LSTM that reads the image once, as its first word."""

from torch import Tensor

from captionplan.data.batch import Plans, Regions
from captionplan.models.captioner import BasicConfig, Sizes
from captionplan.models.layers.recurrent import Memory, Recurrent, Tensors
from captionplan.models.layers.regions import GlobalProjection
from captionplan.runtime.linear import LSTMCell


class NIC(Recurrent):
    Config = BasicConfig

    def __init__(self, config: BasicConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        self.image = GlobalProjection(config.width, config.feature_dropout, sizes)
        self.lstm = LSTMCell(config.width, config.width)

    def encode(self, regions: Regions, plans: Plans | None = None) -> Memory:
        return Memory((), self.lstm(self.image(regions.global_feature)))

    def step(self, word: Tensor, scene: Tensors, state: Tensors) -> tuple[Tensor, Tensors]:
        hidden, cell = self.lstm(word, state)
        return hidden, (hidden, cell)
