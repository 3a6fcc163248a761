"""The things that can be named beyond a model's own words. `experiments/name_bank.py` makes the file.

Shapes: B photos, K names, F feature width.
"""

import json
from collections.abc import Iterator
from functools import cache, cached_property

import torch
from safetensors import safe_open
from torch import Tensor

from captionplan import shipped

KINDS = (
    "thing",
    "bird",
    "animal",
    "food",
    "plant",
    "boat",
    "vehicle",
    "clothing",
    "furniture",
    "building",
    "place",
)


# Names that the lists have, but that nobody would caption a photo with.
_TECHNICAL = (
    "carnivore", "canine", "feline", "invertebrate", "marine invertebrate", "structure", "craft",
    "covering", "material",
)  # fmt: skip
_PLAIN = ("device", "insect", "lizard", "beetle", "shellfish", "terrier")  # whether or not they do


class Bank:
    """Names with their text vectors, and WordNet's tree of what is a kind of what."""

    def __init__(self, name: str) -> None:
        with safe_open(shipped.FOLDER / f"{name}.safetensors", "pt") as file:
            self._stored = {key: file.get_tensor(key) for key in file.offset_keys()}
            self.names: list[str] = file.metadata()["names"].split("\n")
            self.media: list[str] = json.loads(file.metadata()["media"])  # what each of their queries is for
        self.rows = {name.lower(): row for row, name in enumerate(self.names)}
        self.parents = self._stored["parents"].long()  # [K], or -1
        self.listed = self._stored["listed"]  # [K] True for a name from the everyday lists
        self.sayable = self.listed.clone()
        self.sayable[[self.rows[name] for name in _TECHNICAL if name in self.rows]] = False
        self.sayable[[self.rows[name] for name in _PLAIN]] = True
        self.bare = self._stored["bare"]  # [K] True for a name that takes no "a"
        self.usual_photo = self._stored["usual_photo"]  # [F]

    def kind(self, row: int) -> str:
        return KINDS[self._stored["kinds"][row]]

    def above(self, row: int) -> Iterator[int]:
        """What a name is a kind of, the nearest first."""
        while (row := int(self.parents[row])) >= 0:
            yield row

    def cosines(self, photos: Tensor) -> Tensor:
        """[B, K] for unit vectors [B, F]."""
        basis, vectors = self._in_full_precision
        return photos @ basis.T @ vectors.T + (photos @ self._stored["centre"])[:, None]

    def vector(self, row: int) -> Tensor:
        basis, vectors = self._in_full_precision
        return vectors[row] @ basis + self._stored["centre"]

    def media_cosines(self, photos: Tensor) -> Tensor:
        return photos @ self._stored["media"].float().T

    def with_kinds(self, shares: Tensor) -> Tensor:
        """[B, K] each name's share, plus those of all that are kinds of it."""
        names, ancestors = self._descent
        return shares.index_add(1, ancestors, shares[:, names])

    @cached_property
    def _in_full_precision(self) -> tuple[Tensor, Tensor]:
        return self._stored["basis"].float(), self._stored["vectors"] * self._stored["scales"][:, None]

    @cached_property
    def _descent(self) -> tuple[Tensor, Tensor]:
        pairs, names, above = [], torch.arange(len(self.names)), self.parents
        while len(names := names[above >= 0]):
            above = above[above >= 0]
            pairs.append(torch.stack([names, above]))
            above = self.parents[above]
        names, above = torch.cat(pairs, dim=1)
        return names, above


load_bank = cache(Bank)
