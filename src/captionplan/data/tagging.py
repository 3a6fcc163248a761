"""Fitting the tagger from captions alone, by multiple-instance learning (Fang et al., CVPR 2015).

Shapes: B images, R regions of all of them, W feature width, L labels.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from captionplan.data.batch import Scaling
from captionplan.data.dataset import CaptionedImage
from captionplan.data.tag_labels import Captions, Wanted, choose_labels
from captionplan.runtime.hardware import default_device
from captionplan.runtime.linear import Linear
from captionplan.runtime.progress import say, track
from captionplan.runtime.storage import fingerprint
from captionplan.vision.features import FeatureFile
from captionplan.vision.tagger import Tagger
from captionplan.vision.tags import TaggedFeatures, write_tags

HIDDEN, DROPOUT, RATE, WEIGHT_DECAY = 256, 0.3, 2e-3, 0.1
BATCH, EPOCHS, LEAST_STEPS, MOST_STEPS = 32, 6, 100, 4000


def tag(
    folder: Path,
    features: FeatureFile,
    images: list[CaptionedImage],
    words: Sequence[Captions],
    wanted: Wanted,
) -> FeatureFile:
    """`features` under a tagger's labels. `words` are each image's captions; only training's are read."""
    training = [i for i, image in enumerate(images) if image.split == "train"]
    objects, attributes, mentioned = choose_labels([words[i] for i in training], wanted)
    if len(training) < 2 or not (objects or attributes):
        say("The tagger has nothing to learn: it needs two training images, and frequent nouns.")
        return features
    rows = np.array([images[i].row for i in training])
    everything = [image.row for image in images]
    inputs = [features.fingerprint, everything, rows.tolist(), objects, attributes, mentioned]
    path = folder / f"tags-{fingerprint(inputs)}.h5"
    if not path.exists():
        say(f"Fitting a tagger for {len(objects)} objects and {len(attributes)} attributes")
        halves = np.array_split(np.random.default_rng(0).permutation(len(rows)), 2)
        labels = len(objects) + len(attributes)
        fitted = [_fit(features, rows[half], [mentioned[i] for i in half], labels) for half in halves]
        weights = {name: np.stack([network[name] for network in fitted]) for name in fitted[0]}
        tagger = Tagger(features.kind, objects, attributes, weights)
        # A network has seen its own half's captions, and would label it better than any new image.
        other = {row: slice(1 - i, 2 - i) for i, half in enumerate(halves) for row in rows[half].tolist()}
        tags = (
            (row, tagger.columns(features.vectors(row), other.get(row, slice(None))))
            for row in track(everything, "Tagging", len(everything))
        )
        write_tags(path, features, tagger, tags)
    return TaggedFeatures(features.path, path)


def noisy_or_loss(logits: Tensor, image: Tensor, mentioned: Tensor) -> Tensor:
    """An image shows a word unless none of its regions does. `logits` is [R, L], and `mentioned` [B, L]."""
    absent = torch.zeros_like(mentioned).index_add(0, image, F.softplus(logits))  # -log P(no region shows it)
    present = -(-torch.expm1(-absent.clamp(min=1e-12))).log()
    return torch.lerp(absent, present, mentioned).sum() / len(mentioned)


def _fit(
    features: FeatureFile, rows: np.ndarray, mentioned: list[list[int]], labels: int
) -> dict[str, np.ndarray]:
    """One network's weights, with the scaling of its input folded into them."""
    device = default_device()
    torch.manual_seed(0)
    scaling = Scaling.measure(features.sample(rows.tolist()))
    mean, spread = scaling.mean.to(device), scaling.spread.to(device)
    hidden, output = Linear(features.kind.width, HIDDEN), Linear(HIDDEN, labels)
    uses = np.bincount([label for own in mentioned for label in own], minlength=labels)
    output.bias.data = torch.from_numpy(np.log((uses + 0.5) / np.diff(features.offsets)[rows].sum())).float()
    network = nn.Sequential(hidden, nn.ReLU(), nn.Dropout(DROPOUT), output).to(device)

    steps = min(max(EPOCHS * len(rows) // BATCH, LEAST_STEPS), MOST_STEPS)
    groups = [
        {"params": [hidden.weight, output.weight], "weight_decay": WEIGHT_DECAY},
        {"params": [hidden.bias, output.bias], "weight_decay": 0},
    ]
    optimizer = torch.optim.AdamW(groups, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, RATE, steps, pct_start=0.1)
    for batch in track(_batches(len(rows), steps), "Fitting the tagger", steps):
        vectors = [features.vectors(row) for row in rows[batch]]
        image = torch.repeat_interleave(torch.tensor([len(own) for own in vectors]))
        targets = torch.zeros(len(batch), labels)
        for target, i in zip(targets, batch, strict=True):
            target[mentioned[i]] = 1
        logits = network((torch.from_numpy(np.concatenate(vectors)).to(device) - mean) / spread)
        noisy_or_loss(logits, image.to(device), targets.to(device)).backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()

    scaled = hidden.weight / spread
    weights = {
        "hidden": scaled.T,
        "hidden_bias": (hidden.bias - scaled @ mean)[None],
        "output": output.weight.T,
        "output_bias": output.bias[None],
    }
    return {name: tensor.numpy(force=True) for name, tensor in weights.items()}


def _batches(images: int, steps: int) -> list[np.ndarray]:
    rng, size = np.random.default_rng(0), min(BATCH, images)
    order = np.concatenate([rng.permutation(images) for _ in range(-(-steps * size // images))])
    return np.split(order[: steps * size], steps)
