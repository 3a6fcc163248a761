"""Small inputs that several test files build."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import torch
from PIL import Image

from captionplan.data.batch import Regions
from captionplan.data.inventory import Inventory
from captionplan.data.readers.captions import gather
from captionplan.data.synthetic import KIND, WIDTH, scenes
from captionplan.metrics.catalogue import choose_metrics
from captionplan.metrics.metric import ScoredImage
from captionplan.metrics.scoring import Scorer
from captionplan.models.captioner import Sizes
from captionplan.models.catalogue import method_of
from captionplan.models.checkpoint import Checkpoint
from captionplan.models.compcap.network import CompCap
from captionplan.models.hsplan.network import HSPlan, HSPlanConfig
from captionplan.models.layers.phrase_classifier import PhraseConfig
from captionplan.text.tokens import tokenize
from captionplan.text.trees import mine
from captionplan.training.recipes import load_recipe
from captionplan.vision.features import as_stored

CAPTIONER_STAGES = ("pointer", "captioner", "joint", "scst")
COMPCAP_STAGES = ("phrases", "connector", "completeness")
WORDPLAN_STAGES = ("text", "planner", "captioner", "scst")
INVENTORY = Inventory([(4, 5), (4, 6), (7,)], [(), (9,), (10,), (11,), (11, 9)], 0)
SMALL = ["model.width=16", "logging.wandb=disabled"]
QUICK = [*SMALL, *(f"{stage}.epochs=1" for stage in CAPTIONER_STAGES)]


def quick_recipe(*overrides):
    return load_recipe("hsplan-tiny", [*QUICK, *overrides])


def quick_compcap(*overrides):
    return load_recipe("compcap-tiny", [*SMALL, *(f"{s}.epochs=1" for s in COMPCAP_STAGES), *overrides])


def quick_wordplan(*overrides):
    return load_recipe("wordplan-tiny", [*SMALL, *(f"{s}.epochs=1" for s in WORDPLAN_STAGES), *overrides])


def quick_transformer(*overrides):
    return load_recipe("transformer-tiny", [*SMALL, "captioner.epochs=1", "scst.epochs=1", *overrides])


def same_weights(a, b):
    """Of two stages' folders."""
    a, b = Checkpoint.load(a / "model.ckpt").weights, Checkpoint.load(b / "model.ckpt").weights
    return all(torch.equal(a[key], b[key]) for key in a)


def compcap(seed=0, shortcuts=True):
    """An untrained CompCap with 12 words."""
    torch.manual_seed(seed)
    config = PhraseConfig(classifier_width=16, classifier_regions=True, width=12, shortcuts=shortcuts)
    return CompCap(config, Sizes(WIDTH, WIDTH, 0, 12, INVENTORY)).eval()


def mined(tree, caption):
    """The noun phrases, and each merge as `left|connector|right`."""
    words = tokenize(caption)
    phrases, merges = mine(tree, words)
    return (
        [" ".join(words[start:end]) for start, end in phrases],
        ["|".join(" ".join(words[start:end]) for start, end in pairwise(merge)) for merge in merges],
    )


def references(*paths):
    return {image.id: image.references for image in gather(paths)}


def scores(captions, truths, metrics=None):
    images = [ScoredImage(i, own) for i, own in enumerate(truths)]
    return Scorer(choose_metrics(metrics), images)(captions).scores


def real_trees(real_data):
    path = real_data / "trees" / "flickr30k-parses.tsv"
    return path, [line.split("\t")[1] for line in path.read_text().splitlines()]


def network(vocabulary=80, seed=0, **changes):
    """An untrained HS-PLAN with every optional input on, and dropout off."""
    torch.manual_seed(seed)
    config = HSPlanConfig(width=16, heads=2, feed_forward=32, encoder_layers=1, decoder_layers=2)
    config = replace(config, **{"boxes": True, "global_feature": True} | changes)
    return HSPlan(config, Sizes(WIDTH, WIDTH, len(KIND.objects + KIND.attributes), vocabulary)).eval()


def images(count=6):
    """Scenes with from 4 to 8 regions."""
    return [as_stored(scene.image) for scene in scenes(count, seed=1)]


def regions(stored=None):
    return Regions.of(stored or images(), KIND)


def picture(seed=0, size=(48, 32)):
    """Blocks of colour, which survive JPEG."""
    blocks = np.random.default_rng(seed).integers(0, 256, (2, 3, 3), dtype=np.uint8)
    return Image.fromarray(blocks).resize(size, Image.Resampling.NEAREST)


def see_in_fp32(patch):
    """SigLIP takes bf16 where the CPU has it, and a tiny model's captions would follow the rounding."""
    patch.setattr("captionplan.vision.siglip2.resolved", lambda *_: "fp32")


def paint(folder, captions, each):
    """`each` photos for every colour, named `red0.png` and so on, with that colour's caption beside them."""
    folder.mkdir(parents=True, exist_ok=True)
    for colour, caption in captions.items():
        for number in range(each):
            photo = Image.blend(Image.new("RGB", (48, 32), colour), picture(number), 0.15)
            photo.save(folder / f"{colour}{number}.png")
            (folder / f"{colour}{number}.txt").write_text(caption, encoding="utf-8")
    return folder


def objects_file(path, dataset, thing="dog"):
    path.write_text("image_id,objects\n" + "".join(f"{image.id},{thing}\n" for image in dataset.images))
    return path


def build_network(recipe, kind, words, inventory):
    return method_of(recipe).build(kind, ["word"] * words, inventory)
