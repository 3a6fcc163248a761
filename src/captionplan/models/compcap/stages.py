"""CompCap's own stages: the connector, and completeness."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from captionplan.data.batch import Batch, Share
from captionplan.data.inventory import NO_CLASS
from captionplan.data.vocabulary import EOS, PAD
from captionplan.models.compcap.network import CompCap, all_spans, cut, draw, joined, uniform
from captionplan.models.stages.stage import Stage, StageSettings

# CompCap's C-module: the connector between two phrases, or that they do not join (Eq 1).
# Shapes: M merges, P spans, T words.


@dataclass(frozen=True)
class ConnectorSettings(StageSettings):
    # `left` is the authors': another merge's left phrase. `pool` is the wrong pairs that a search meets:
    # the two phrases swapped, or either or both replaced by another phrase of the same image.
    negatives: Literal["pool", "left"] = "pool"


class ConnectorStage(Stage[ConnectorSettings]):
    Settings = ConnectorSettings
    seed_offset = 5
    reads_trees = True
    writes = False
    monitor = "val/connector_loss"
    trains = ("connector",)
    model: CompCap

    def loss(self, batch: Batch) -> Tensor:
        logits, targets, pairs = self._classify(batch)
        return batch.share.mean(F.cross_entropy(logits, targets, reduction="sum"), pairs)

    def validate(self, batch: Batch) -> None:
        logits, targets, pairs = self._classify(batch)
        real = targets != self.model.connector.negative
        joins = logits.softmax(dim=1)[:, -1] < 0.5
        self.log_share("connector_loss", F.cross_entropy(logits, targets, reduction="sum"), pairs)
        self.log_share("connector_accuracy", (logits[:, :-1].argmax(dim=1) == targets).sum(), real.sum())
        self.log_share("join_accuracy", (joins == real).sum(), pairs)

    def _classify(self, batch: Batch) -> tuple[Tensor, Tensor, int]:
        """Logits and targets for each merge whose connector is a class, and for one negative of each.

        They are this rank's, and the count after them is the whole batch's.
        """
        assert batch.trees is not None
        connector, merges = self.model.connector, batch.trees.merges
        caption, start, connector_start, connector_end, end, target = merges[merges[:, -1] != NO_CLASS].T
        left, right = cut(batch, caption, start, connector_start), cut(batch, caption, connector_end, end)
        image = batch.captions.image[caption]
        if self.settings.negatives == "left":
            wrong = left[uniform(left, self.generator).argsort()], right
        else:
            wrong = pool_negatives(batch, left, right, image, self.generator)
        left, right = joined(torch.cat([left, wrong[0]])), joined(torch.cat([right, wrong[1]]))
        image, target = image.repeat(2), torch.cat([target, torch.full_like(target, connector.negative)])
        kept = _not_contradicted(
            torch.cat([image[:, None], left, right], dim=1), target != connector.negative
        )
        pairs, kept = int(kept.sum()), kept & batch.owns(image)
        scene, image = connector.scene(batch.regions), image[kept]
        logits = connector(
            connector.left(scene, left[kept], image), connector.right(scene, right[kept], image)
        )
        return logits.float(), target[kept], pairs


def _not_contradicted(pairs: Tensor, real: Tensor) -> Tensor:
    """Which rows to keep: a random pair may happen to be one that a reference joins."""
    if len(pairs) == 0:
        return real
    _, which = pairs.unique(dim=0, return_inverse=True)
    return real | ~torch.isin(which, which[real])


def pool_negatives(
    batch: Batch, left: Tensor, right: Tensor, image: Tensor, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    spans = all_spans(batch)
    owners = batch.captions.image[spans[:, 0]]
    other_left, other_right = (cut(batch, *spans[draw(owners, image, generator)].T) for _ in range(2))
    kind = (uniform(image, generator) * 5).long()
    nothing = torch.zeros_like(left)
    # A search also tries a prefix and a suffix on every phrase.
    is_prefix = (uniform(image, generator) < 0.5)[:, None]
    lefts = torch.stack([right, other_left, left, other_left, torch.where(is_prefix, nothing, other_left)])
    rights = torch.stack(
        [left, right, other_right, other_right, torch.where(is_prefix, other_right, nothing)]
    )
    rows = torch.arange(len(kind), device=kind.device)
    return lefts[kind, rows], rights[kind, rows]


# CompCap's E-module: whether a phrase is a whole caption (Eq 3).
# Shapes: M merges, P spans, T words.


@dataclass(frozen=True)
class CompletenessSettings(StageSettings):
    bad_compositions: bool = True  # the authors' only negatives are a reference's well-formed parts


class Judged(NamedTuple):
    logits: Tensor  # of this rank's phrases
    of: int  # phrases in the whole batch


class CompletenessStage(Stage[CompletenessSettings]):
    Settings = CompletenessSettings
    seed_offset = 6
    reads_trees = True
    writes = False
    monitor = "val/completeness_loss"
    trains = ("completeness",)
    model: CompCap

    def loss(self, batch: Batch) -> Tensor:
        return _balanced_loss(self._judge(batch), batch.share)

    def validate(self, batch: Batch) -> None:
        groups = self._judge(batch)
        self.log_mean("completeness_loss", _balanced_loss(groups, batch.share), batch.share.images)
        for name, (logits, count) in groups.items():
            self.log_share(f"{name}_accuracy", ((logits > 0) == (name == "whole")).sum(), count)

    def _judge(self, batch: Batch) -> dict[str, Judged]:
        """Whole references, their parts, and references with one merge spoiled."""
        caption, start, end = all_spans(batch).T
        is_whole = (start == 0) & (F.pad(batch.captions.words, (0, 1))[caption, end] == EOS)
        words = joined(cut(batch, caption, start, end))
        groups = {
            "whole": (words[is_whole], caption[is_whole]),
            "part": (words[~is_whole], caption[~is_whole]),
        }
        if self.settings.bad_compositions:
            groups["spoiled"] = spoiled(batch, self.generator)

        width = max(rows.shape[1] for rows, _ in groups.values())
        words = torch.cat([F.pad(rows, (0, width - rows.shape[1]), value=PAD) for rows, _ in groups.values()])
        image = batch.captions.image[torch.cat([captions for _, captions in groups.values()])]
        module, own, counts = (
            self.model.completeness,
            batch.owns(image),
            [len(rows) for rows, _ in groups.values()],
        )
        logits = module(module.scene(batch.regions), words[own], image[own]).float()
        pieces = logits.split([int(part.sum()) for part in own.split(counts)])
        return dict(zip(groups, map(Judged, pieces, counts), strict=True))


def _balanced_loss(groups: dict[str, Judged], share: Share) -> Tensor:
    """Whole references weigh a half, and the kinds of negative share the other."""
    means = {
        name: share.mean(F.softplus(-logits if name == "whole" else logits).sum(), count)
        for name, (logits, count) in groups.items()
    }
    return (means.pop("whole") + torch.stack(list(means.values())).mean()) / 2


def spoiled(batch: Batch, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """One merge of each caption with its phrases swapped, or another connector, or a phrase too many."""
    assert batch.trees is not None
    merges, spans = batch.trees.merges, all_spans(batch)
    owners = merges[:, 0].contiguous()
    caption, start, connector_start, connector_end, end, _ = merges[
        draw(owners, owners.unique(), generator)
    ].T
    left, right = cut(batch, caption, start, connector_start), cut(batch, caption, connector_end, end)
    connector = cut(batch, caption, connector_start, connector_end)
    other = connector[uniform(caption, generator).argsort()]
    images = batch.captions.image
    extra = cut(batch, *spans[draw(images[spans[:, 0]], images[caption], generator)].T)
    nothing = torch.zeros_like(left)
    ways = [
        [right, connector, left, nothing, nothing],
        [left, other, right, nothing, nothing],
        [left, connector, right, other, extra],
    ]
    kind, rows = (
        (uniform(caption, generator) * len(ways)).long(),
        torch.arange(len(caption), device=left.device),
    )
    middle = torch.stack([torch.cat(way, dim=1) for way in ways])[kind, rows]
    length = left.shape[1]
    words = joined(cut(batch, caption, 0, start), middle, cut(batch, caption, end, length))
    changed = (words[:, :length] != joined(cut(batch, caption, 0, length))).any(dim=1) | (
        words[:, length] != PAD
    )
    return words[changed, : 2 * length], caption[changed]
