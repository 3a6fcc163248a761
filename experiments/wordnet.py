"""WordNet's nouns, from the files of Debian's `wordnet-base`. `man 5 wndb` has their format."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Sense:
    field: int  # the lexicographer's file, such as 5 for animals
    names: list[str]
    parents: list[str]  # the keys of what it is a kind of
    is_marked: bool  # as slang, a slur, a brand and so on


class WordNet:
    def __init__(self, folder: Path) -> None:
        self.senses: dict[str, Sense] = {}
        for key, field, _, count, *rest in _rows(folder / "data.noun"):
            names, links = rest[: 2 * int(count, 16) : 2], rest[2 * int(count, 16) + 1 :]
            parents = [links[i + 1] for i in range(0, len(links), 4) if links[i] == "@"]
            names = [name.replace("_", " ") for name in names]
            self.senses[key] = Sense(int(field), names, parents, ";u" in links[::4])
        self.meanings = {  # of each name in lower case, the commonest first
            name.replace("_", " "): rest[-int(count) :]
            for name, _, count, *rest in _rows(folder / "index.noun")
        }

    def sense(self, name: str) -> str:
        """The key of `dog`, or of `plant.2` for a second meaning."""
        word, _, number = name.partition(".")
        return self.meanings[word][int(number or 1) - 1]

    def ancestors(self, key: str) -> list[str]:
        """The nearest first."""
        found = list(self.senses[key].parents)
        for parent in found:
            found += [other for other in self.senses[parent].parents if other not in found]
        return found


def _rows(path: Path) -> Iterator[list[str]]:
    lines = path.read_text(encoding="utf-8").splitlines()
    return (line.partition("|")[0].split() for line in lines if not line.startswith(" "))
