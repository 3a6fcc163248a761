"""Trees from spaCy: its dependency parse, projected to nested noun phrases."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from captionplan.annotate.trees import MAX_DEPTH, MAX_PARSED_WORDS, Tree, Word
from captionplan.errors import InputError

MODEL = "en_core_web_sm"

# Dependents to the left of a noun that are inside its noun phrase.
_MODIFIERS = frozenset({"det", "predet", "poss", "amod", "nummod", "quantmod", "nmod", "compound", "advmod"})
_SUBJECTS = frozenset({"nsubj", "nsubjpass", "expl"})


class SpacyParser:
    def __init__(self, model: str = MODEL) -> None:
        try:
            import spacy
        except ImportError as error:
            raise InputError(
                f"spaCy is not installed. Run `pip install spacy` and `python -m spacy download {MODEL}`."
            ) from error
        try:
            self.nlp = spacy.load(model, exclude=["ner", "lemmatizer"])
        except OSError as error:
            raise InputError(
                f"spaCy cannot load the model {model}. Run `python -m spacy download {MODEL}`, "
                "or give --parser-model the folder that holds a model's config.cfg."
            ) from error
        if not {"tagger", "parser"} <= set(self.nlp.pipe_names):
            raise InputError(f"spaCy's {model} has no tagger or no parser. Use one like {MODEL}.")
        meta = self.nlp.meta
        self.name = f"spacy {meta['lang']}_{meta['name']} {meta['version']}"

    def parse(self, captions: Sequence[str]) -> Iterator[Tree | None]:
        split = (caption.split() for caption in captions)
        texts = (" ".join(words) if len(words) <= MAX_PARSED_WORDS else "" for words in split)
        return map(project, self.nlp.pipe(texts, batch_size=256))


class _Constituent(NamedTuple):
    start: int
    end: int
    label: str


def project(doc: Any) -> Tree | None:
    """A word's subtree is a constituent. So is a noun with its modifiers, and a clause less its subject."""
    found = {(start, end): label for token in doc for start, end, label in _constituents(token)}
    root = Tree("ROOT", [])
    open_nodes = [(root, len(doc))]
    waiting = sorted(found, key=lambda span: (-span[0], span[1]))
    for token in doc:
        while open_nodes[-1][1] <= token.i:
            open_nodes.pop()
        while waiting and waiting[-1][0] == token.i:
            start, end = waiting.pop()
            parent, parent_end = open_nodes[-1]
            if end <= parent_end:  # dependencies may cross, and brackets may not
                parent.children.append(node := Tree(found[start, end], []))
                open_nodes.append((node, end))
        if len(open_nodes) >= MAX_DEPTH:
            return None
        open_nodes[-1][0].children.append(Word(token.tag_ or "X", token.text))
    return root if root.children else None


def _constituents(token: Any) -> Iterator[_Constituent]:
    start, end = token.left_edge.i, token.right_edge.i + 1
    if token.dep_ in _MODIFIERS and token.head.i > token.i:
        return
    subjects = [child for child in token.lefts if child.dep_ in _SUBJECTS]
    if subjects:
        yield _Constituent(start, end, "S")
        yield _Constituent(subjects[-1].right_edge.i + 1, end, "VP")
    elif end - start > 1:
        yield _Constituent(start, end, {"N": "NP", "V": "VP", "I": "PP"}.get(token.tag_[:1], "X"))
    if token.tag_.startswith("NN"):
        modifiers = [child.left_edge.i for child in token.lefts if child.dep_ in _MODIFIERS]
        yield _Constituent(min([token.i, *modifiers]), token.i + 1, "NP")
