"""LSTM-A5 (Yao et al., ICCV 2017): the image is the first word, and its attributes are added to every other.

As in CompCap's experiments, the attributes are the scores of CompCap's noun-phrase classifier.
"""

from torch import Tensor, nn

from captionplan.data.batch import Plans, Regions
from captionplan.models.captioner import Sizes
from captionplan.models.layers.phrase_classifier import PhraseClassifier, PhraseConfig
from captionplan.models.layers.recurrent import Memory, Recurrent, Tensors
from captionplan.models.layers.regions import GlobalProjection
from captionplan.runtime.linear import Linear, LSTMCell


class LstmA5(Recurrent):
    Config = PhraseConfig
    stages = ("phrases", "captioner", "scst")

    def __init__(self, config: PhraseConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        assert sizes.inventory is not None
        self.phrases = PhraseClassifier(config, sizes)
        self.attributes = Linear(len(sizes.inventory.phrases), config.width)
        nn.init.normal_(self.attributes.weight)  # few are present, so each row acts as an embedding
        self.image = GlobalProjection(config.width, config.feature_dropout, sizes)
        self.lstm = LSTMCell(config.width, config.width)

    def encode(self, regions: Regions, plans: Plans | None = None) -> Memory:
        attributes = self.dropout(self.attributes(self.phrases(regions).sigmoid()))
        return Memory((attributes,), self.lstm(self.image(regions.global_feature)))

    def step(self, word: Tensor, scene: Tensors, state: Tensors) -> tuple[Tensor, Tensors]:
        hidden, cell = self.lstm(word + scene[0], state)
        return hidden, (hidden, cell)
