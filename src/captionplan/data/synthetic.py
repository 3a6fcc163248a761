"""`synth`: synthetic scenes, which are made-up regions with captions that depend on them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from captionplan.data.build import write_dataset
from captionplan.data.dataset import MANIFEST, CaptionedImage
from captionplan.data.prepare import GivenTrees
from captionplan.runtime.storage import check_free
from captionplan.text.trees import from_brackets
from captionplan.vision.features import FeatureFile, write_features
from captionplan.vision.image import NO_LABEL, FeatureKind, ImageFeatures

# Synthetic scenes: made-up regions with captions that depend on them.
# A scene has an actor, a thing and a place, sometimes a second actor, and a few distractor regions that
# no caption mentions. The order of mention follows from the roles and the boxes, so a pointer can learn it.

ACTORS = {
    "dog": "chases",
    "cat": "watches",
    "horse": "follows",
    "man": "carries",
    "woman": "holds",
    "child": "finds",
}
THINGS = ("ball", "kite", "frisbee", "bicycle", "teddy bear", "hat", "box", "skateboard")
PLACES = {"beach": "on", "field": "in", "street": "on", "forest": "in", "bridge": "on", "kitchen": "in"}
CLUTTER = ("cloud", "pole", "window", "sign", "bush")
COLOURS = ("red", "blue", "green", "yellow", "black", "white")
SIZES = ("small", "large", "young", "old")
MOODS = ("sunny", "dark", "quiet", "busy")

OBJECTS = [*ACTORS, *THINGS, *PLACES, *CLUTTER]
ATTRIBUTES = [*COLOURS, *SIZES, *MOODS]
WIDTH = 64
KIND = FeatureKind({"name": "synth"}, WIDTH, WIDTH, OBJECTS, ATTRIBUTES)

NOISE = 0.5
WRONG_LABELS = 0.1  # the share of regions whose best label is wrong
CAPTIONS = 5

# What each word looks like does not depend on the seed, so a model can be tried on another seed's scenes.
_LOOKS = dict(zip(OBJECTS + ATTRIBUTES, np.random.default_rng(0).normal(size=(100, WIDTH)), strict=False))

# Each sentence form with how often it is used: mostly the actor comes first, as in real captions.
_FORMS = {
    "(S {actor} (VP (VBZ {verb}) {thing} {place}))": 0.4,
    "(S {actor} (VP (VBZ {verb}) {thing}))": 0.15,
    "(NP (NP {actor} (PP (IN with) {thing})) {place})": 0.15,
    "(S {place} {actor} (VP (VBZ {verb}) {thing}))": 0.15,
    "(S {thing} (VP (VBZ is) (PP (IN near) {actor}) {place}))": 0.15,
}


@dataclass(frozen=True)
class Scene:
    image: ImageFeatures
    captions: list[str]
    trees: list[str]


@dataclass(frozen=True)
class _Object:
    name: str
    attribute: str
    box: np.ndarray
    confidence: float


def scenes(count: int, seed: int) -> Iterator[Scene]:
    for number in range(count):
        yield _scene(f"scene{number:05d}", np.random.default_rng([seed, number]))


def _scene(image_id: str, rng: np.random.Generator) -> Scene:
    def draw(name: str, attributes: tuple[str, ...], side: float, surest: float) -> _Object:
        extent = side * rng.uniform(0.7, 1, 2)
        corner = rng.uniform(0, 1 - extent)
        box = np.concatenate([corner, corner + extent])
        return _Object(name, str(rng.choice(attributes)), box, rng.uniform(surest / 2, surest))

    cast = rng.choice(list(ACTORS), size=2 if rng.random() < 0.25 else 1, replace=False).tolist()
    actors = sorted((draw(name, SIZES, 0.5, 0.95) for name in cast), key=lambda actor: actor.box[0])
    thing = draw(str(rng.choice(THINGS)), COLOURS, 0.25, 0.95)
    place = draw(str(rng.choice(list(PLACES))), MOODS, 1.0, 0.95)
    clutter = [
        draw(name, COLOURS, 0.15, 0.7) for name in rng.choice(CLUTTER, size=rng.integers(1, 5)).tolist()
    ]

    trees: dict[str, None] = {}
    while len(trees) < CAPTIONS:
        trees[_tree(actors, thing, place, rng)] = None
    captions = [" ".join(re.findall(r"([^ ()]+)\)", tree)) for tree in trees]
    objects = [*actors, thing, place, *clutter]
    shuffled = [objects[i] for i in rng.permutation(len(objects))]
    return Scene(_perceive(image_id, shuffled, rng), captions, list(trees))


def _tree(actors: list[_Object], thing: _Object, place: _Object, rng: np.random.Generator) -> str:
    def phrase(item: _Object, article: str = "a") -> str:
        words = [("JJ", item.attribute)] if rng.random() < 0.7 else []
        words += [("NN", word) for word in item.name.split()]
        article = "an" if article == "a" and words[0][1][0] in "aeiou" else article
        return f"(NP (DT {article}) {' '.join(f'({tag} {word})' for tag, word in words)})"

    actor = phrase(actors[0])
    if len(actors) == 2:
        actor = f"(NP {actor} (PP (IN beside) {phrase(actors[1])}))"
    form = str(rng.choice(list(_FORMS), p=list(_FORMS.values())))
    where = f"(PP (IN {PLACES[place.name]}) {phrase(place, 'the')})"
    return f"(ROOT {form.format(actor=actor, verb=ACTORS[actors[0].name], thing=phrase(thing), place=where)})"


def _perceive(image_id: str, objects: list[_Object], rng: np.random.Generator) -> ImageFeatures:
    """What a fallible detector would report."""

    def guesses(truth: str, names: list[str]) -> list[int]:
        right = names.index(truth)
        wrong = rng.choice([i for i in range(len(names)) if i != right], size=2, replace=False).tolist()
        if rng.random() >= WRONG_LABELS:
            return [right, wrong[0] if rng.random() < 0.5 else NO_LABEL]
        return [wrong[0], right if rng.random() < 0.5 else wrong[1]]

    def scores(ids: np.ndarray) -> np.ndarray:
        return np.outer([item.confidence for item in objects], [1, 0.3]) * (ids != NO_LABEL)

    features = np.stack([_LOOKS[item.name] + _LOOKS[item.attribute] for item in objects])
    features += NOISE * rng.normal(size=features.shape)
    object_ids = np.array([guesses(item.name, OBJECTS) for item in objects])
    attribute_ids = np.array([guesses(item.attribute, ATTRIBUTES) for item in objects])
    return ImageFeatures(
        id=image_id,
        size=np.array([640, 480]),
        global_feature=features.mean(axis=0),
        features=features,
        boxes=np.stack([item.box for item in objects]),
        object_ids=object_ids,
        object_scores=scores(object_ids),
        attribute_ids=attribute_ids,
        attribute_scores=scores(attribute_ids),
    )


# `synth`: a prepared dataset folder of synthetic scenes.

FEATURES = "features.h5"


def synth(
    out: Path, count: int = 300, seed: int = 0, shuffled: bool = False, overwrite: bool = False
) -> None:
    """With `shuffled`, every scene gets its neighbour's regions: a control that no model should learn."""
    check_free(out, [MANIFEST, FEATURES], overwrite)
    drawn = list(scenes(count, seed))
    seen = drawn[1:] + drawn[:1] if shuffled else drawn
    images = (replace(source.image, id=scene.image.id) for scene, source in zip(drawn, seen, strict=True))
    write_features(out / FEATURES, KIND, images)

    held_out = count // 10
    splits = ["train"] * (count - 2 * held_out) + ["val"] * held_out + ["test"] * held_out
    captioned = [
        CaptionedImage(scene.image.id, split, row, scene.captions)
        for row, (scene, split) in enumerate(zip(drawn, splits, strict=True))
    ]
    trees = GivenTrees("synth", (from_brackets(tree) for scene in drawn for tree in scene.trees))
    write_dataset(out, FeatureFile(out / FEATURES), captioned, min_count=1, source=trees)
