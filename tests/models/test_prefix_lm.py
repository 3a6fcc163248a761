import shutil

import torch
from transformers import LlamaConfig, LlamaModel

from captionplan.data.batch import Captions
from captionplan.data.vocabulary import BOS, SPECIALS
from captionplan.models.baselines.prefix_lm import PrefixConfig, PrefixLM
from captionplan.models.captioner import Sizes
from tests.samples import regions


def test_stepping_equals_teacher_forcing_and_only_the_mapping_is_stored(tiny_siglip, tmp_path):
    torch.manual_seed(0)
    shutil.copytree(tiny_siglip, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("model.*"))
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    LlamaModel(LlamaConfig(vocab_size=200, initializer_range=0.5, **sizes)).save_pretrained(tmp_path)
    images, words = regions(), [*SPECIALS, "a", "dog", "cat", "red"]
    shape = Sizes(0, images.global_feature.shape[1], 0, len(words), words=words)
    network = PrefixLM(PrefixConfig(width=8, language_model=str(tmp_path)), shape).eval()
    assert {name.partition(".")[0] for name in network.state_dict()} == {"mapping", "adapter", "bias"}

    memory = network.encode(images)[:2]
    stepper = network.stepper(memory, 5)
    stepper.step(torch.full((2, 1), BOS))
    stepper.step(torch.tensor([[4, 5], [6, 7]]))
    stepper.keep(torch.tensor([1]), torch.tensor([[1, 0]]))
    stepped = stepper.step(torch.tensor([[4, 5]]))[0]
    forced = network.word_logits(memory, Captions(torch.tensor([[7, 4, 4], [6, 5, 4]]), torch.tensor([1, 1])))
    torch.testing.assert_close(stepped, forced.view(2, 3, -1)[:, 2], atol=1e-4, rtol=1e-4)
