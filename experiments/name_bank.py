"""Make the bank of things that word plans can name: `python experiments/name_bank.py WORDNET WORDS FEATURES`.

WORDNET is the folder of `wordnet-base`, and WORDS has the lists of RAM, LVIS and Open Images. FEATURES are
SigLIP 2's of ordinary photos, which tell how near each name is to any photo. It takes half an hour on a core.
Stored models name their bank, so a changed one needs a new name.
"""

import json
import sys
from pathlib import Path

import torch
import torch.nn.functional as F
from name_list import listed_names, nameable
from safetensors.torch import save_file
from wordnet import WordNet

from captionplan import shipped
from captionplan.data.batching import in_batches
from captionplan.models.wordplan.bank import KINDS
from captionplan.vision import pretrained
from captionplan.vision.features import FeatureFile
from captionplan.vision.siglip2 import OBJECT_PROMPT, TextTower

NAME = "things-1"
WIDTH = 448  # of the vectors' 768 directions, those in which the names differ most
PHOTOS = 2000
KIND_SENSES = {
    "bird": "bird",
    "animal": "animal",
    "food": "food.1 food.2",
    "plant": "plant.2 plant_part fungus",
    "boat": "vessel.2",
    "vehicle": "conveyance.3",
    "clothing": "clothing footwear.2",
    "furniture": "furniture home_appliance",
    "building": "building housing bridge tower",
    "place": "geological_formation body_of_water room way.6",
}
LANGUAGE_MODEL = "HuggingFaceTB/SmolLM2-135M"  # which tells "a pretzel" from "guacamole"
PLAIN_ODDS = 1.0  # the log odds for "of X" against "of a X" from which a noun takes no article
# What a picture may be. Each way of saying so is a query.
MEDIA = {
    "a photo": [
        "a photo.", "a photograph.", "a real photo taken with a camera.", "a product photo.",
        "a close-up photo.",
    ],
    "a drawing": [
        "a drawing.", "a cartoon.", "a pencil sketch.", "clip art.", "a vector illustration.", "an icon.",
        "a child's drawing.", "a line drawing.", "an emoji.",
    ],
    "a chart": [
        "a chart.", "a bar chart.", "a line graph.", "a pie chart.", "a scatter plot.", "a histogram.",
        "a heat map.", "a diagram.", "a plot of a function.",
    ],
    "a screenshot": [
        "a screenshot.", "a screenshot of a web page.", "a screenshot of a program.",
        "a screenshot of code in a terminal.", "a screenshot of a spreadsheet.",
        "a screenshot of a phone app.",
    ],
    "a page of text": [
        "a page of text.", "a scanned document.", "a text document.", "black text on a white background.",
        "a paragraph of text.", "a page from a book.", "lorem ipsum text.", "a license agreement.",
    ],
    "a blank picture": [
        "a blank image.", "a blank white image.", "a completely black image.", "a plain gray background.",
        "a solid color background.", "a smooth color gradient.",
        *(f"a plain {colour} background." for colour in ("red", "green", "blue", "yellow", "pink", "brown")),
    ],
    "random noise": ["random noise.", "tv static noise.", "random colored pixels.", "a noise texture."],
}  # fmt: skip


def table(net: WordNet, words: Path) -> dict[str, list]:
    listed = listed_names(words, net)
    names = nameable(net, listed)
    rows = {name: row for row, name in enumerate(names)}
    usual_name: dict[str, str] = {}  # of each sense
    for name, (key, is_own) in sorted(names.items(), key=lambda item: _rank(net, listed, *item)):
        if is_own:
            usual_name.setdefault(key, name)

    def senses(spelt: str) -> set[str]:
        return {net.sense(name.replace("_", " ")) for name in spelt.split()}

    kinds = {kind: senses(own) for kind, own in KIND_SENSES.items()}
    found: dict[str, list] = {column: [] for column in ("parents", "kinds", "listed")}
    for name, (key, _) in names.items():
        line = [key, *net.ancestors(key)]
        above = [usual_name[own] for own in line if usual_name.get(own, name) != name]
        kind = next((kind for kind, own in kinds.items() if own.intersection(line)), "thing")
        found["parents"].append(rows[above[0]] if above else -1)
        found["kinds"].append(KINDS.index(kind))
        found["listed"].append(name.lower() in listed)
    heads = [name.lower().partition(" of ")[0].split()[-1] for name in names]
    is_counted = [KINDS[kind] in ("bird", "animal", "boat", "vehicle") for kind in found["kinds"]]
    odds = plain_odds(sorted({head for head, counted in zip(heads, is_counted, strict=True) if not counted}))
    found["bare"] = [
        not counted and odds[head] > PLAIN_ODDS for head, counted in zip(heads, is_counted, strict=True)
    ]
    return {"names": list(names), **found}


@torch.no_grad()
def plain_odds(nouns: list[str]) -> dict[str, float]:
    model = pretrained.load("AutoModelForCausalLM", LANGUAGE_MODEL, dtype=torch.float32)
    tokenizer, odds = pretrained.tokenizer(LANGUAGE_MODEL), {}
    tokenizer.pad_token = tokenizer.eos_token
    for batch in in_batches(sorted(nouns, key=lambda noun: len(tokenizer(f" {noun}").input_ids)), 64):
        texts = [
            f"photo of {a}{noun}." for noun in batch for a in ("", "an " if noun[0] in "aeiou" else "a ")
        ]
        ids, real = tokenizer(texts, padding=True, return_tensors="pt").values()
        losses = F.cross_entropy(model(ids[:, :-1]).logits.mT, ids[:, 1:], reduction="none")
        plain, with_article = (losses * real[:, 1:]).sum(dim=1).view(-1, 2).T
        odds |= dict(zip(batch, (with_article - plain).tolist(), strict=True))
    return odds


def _rank(
    net: WordNet, listed: dict[str, str | None], name: str, sense: tuple[str, bool]
) -> tuple[bool, int]:
    own = net.senses[sense[0]].names
    return name.lower() not in listed, own.index(name) if name in own else len(own)


def make(wordnet: Path, words: Path, features: Path) -> None:
    columns, tower = table(WordNet(wordnet), words), TextTower()
    names, stored = columns.pop("names"), FeatureFile(features)
    vectors = tower.embed_cached([OBJECT_PROMPT.format(name) for name in names])
    centre = vectors.mean(dim=0)
    basis = torch.linalg.svd(vectors - centre, full_matrices=False).Vh[:WIDTH].half()
    narrow = (vectors - centre) @ basis.float().T
    spreads = narrow.std(dim=0).sqrt()  # so that the later directions keep some of their eight bits
    scales = (narrow / spreads).abs().amax(dim=1) / 127
    photos = torch.stack([torch.tensor(stored[i].global_feature) for i in range(min(PHOTOS, len(stored)))])
    queries = [(medium, text) for medium, texts in MEDIA.items() for text in texts]
    tensors = {
        "vectors": (narrow / spreads / scales[:, None]).round().to(torch.int8),
        "scales": scales,
        "basis": (basis * spreads[:, None]).half().contiguous(),
        "centre": centre,
        "usual_photo": F.normalize(photos.float(), dim=1).mean(dim=0),
        "media": tower.embed_cached([text for _, text in queries]).half(),
        "parents": torch.tensor(columns["parents"], dtype=torch.int16),
        "kinds": torch.tensor(columns["kinds"], dtype=torch.uint8),
        **{name: torch.tensor(columns[name]) for name in ("listed", "bare")},
    }
    about = {"names": "\n".join(names), "media": json.dumps([medium for medium, _ in queries])}
    save_file(tensors, path := shipped.FOLDER / f"{NAME}.safetensors", about)
    print(f"{path}: {len(names):,} names, {path.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    make(*map(Path, sys.argv[1:]))
