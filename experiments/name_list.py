"""Which things can be named: WordNet's animals, artefacts, foods, plants and landforms, and three lists."""

import csv
import re
from pathlib import Path

from wordnet import WordNet

FIELDS = ANIMAL, ARTEFACT, FOOD, LANDFORM, PLANT = 5, 6, 13, 17, 20
# What a photo cannot show by itself, or should not be said to.
UNSEEN = """taxonomic_group microorganism medicine.2 narcotic body_part.1 cell.2 plant_tissue
celestial_body.1 particle.2 vitamin person.1 gene sex_organ"""
PERSON = 18
MOST_MEANINGS_BEFORE = 2


def listed_names(words: Path, net: WordNet) -> dict[str, str | None]:
    """The lists' names in lower case, each with its sense if its list gives one."""
    found: dict[str, str | None] = dict.fromkeys((words / "ram-tags.txt").read_text().lower().splitlines())
    for file in ("openimages-boxable.tsv", "lvis-v1.tsv"):
        for row in csv.DictReader((words / file).read_text().splitlines(), delimiter="\t"):
            name = re.sub(r"[ _]?\(.*\)", "", row["name"]).replace("_", " ").lower()
            word, _, number = row.get("synset", "").replace("_", " ").rpartition(".n.")
            meanings = net.meanings.get(word, [])
            if "(" not in row["name"] or not found.get(name):  # "fish" comes before "fish (food)"
                found[name] = meanings[int(number) - 1] if meanings and int(number) <= len(meanings) else None
    return found


def nameable(net: WordNet, listed: dict[str, str | None]) -> dict[str, tuple[str, bool]]:
    """Each name with its sense, and whether it is that sense itself or only some kind of it."""
    unseen = {net.sense(name.replace("_", " ")) for name in UNSEEN.split()}

    def can_be_seen(key: str) -> bool:
        sense = net.senses[key]
        return sense.field in FIELDS and bool(sense.parents) and unseen.isdisjoint([key, *net.ancestors(key)])

    def meaning(name: str) -> str | None:
        meanings = net.meanings.get(name, [])[: None if " " in name else MOST_MEANINGS_BEFORE + 1]
        return listed.get(name) or next(filter(can_be_seen, meanings), None)

    names: dict[str, tuple[str, bool]] = {}
    broader = {parent for sense in net.senses.values() for parent in sense.parents}
    for key, sense in net.senses.items():
        if can_be_seen(key) and not sense.is_marked:
            usable = [name for name in sense.names if _is_plain(name) and meaning(name.lower()) == key]
            if sense.field == PLANT and key not in broader:  # most of these only a botanist would know
                usable = [name for name in usable[:1] if name.isalpha()] + [n for n in usable if n in listed]
            names |= {name: (key, True) for name in usable if name == usable[0] or name.lower() in listed}
    firsts = {  # a sense may be the best known by a name that went to another
        sense.names[0]
        for key, sense in net.senses.items()
        if sense.names[0].islower() and sense.field != PLANT and not sense.is_marked and can_be_seen(key)
    }
    for name in (listed.keys() | firsts) - {name.lower() for name in names}:
        own = meaning(name)
        key = own or (None if name in net.meanings else meaning(name.rpartition(" ")[2]))
        head = net.meanings.get(name.rpartition(" ")[2], [])
        is_person = not own and any(
            net.senses[sense].field == PERSON for sense in head[:1]
        )  # as a "guard" is
        if key and can_be_seen(key) and _is_plain(name) and not is_person:
            names[name] = key, bool(own)
    return dict(sorted(names.items()))


def _is_plain(name: str) -> bool:
    return bool(re.fullmatch(r"[A-Za-z][a-zA-Z' -]+[a-z]", name)) and name.count(" ") < 3
