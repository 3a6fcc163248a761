"""The words that a model can write."""

from collections.abc import Iterable, Sequence

from captionplan.runtime.storage import fingerprint

SPECIALS = ("<pad>", "<bos>", "<eos>", "<unk>")
PAD, BOS, EOS, UNK = range(len(SPECIALS))


class Vocabulary:
    def __init__(self, words: Sequence[str]) -> None:
        """`words` in the order of their ids, starting with SPECIALS."""
        self.words = list(words)

    def __len__(self) -> int:
        return len(self.words)

    def __str__(self) -> str:
        return f"{len(self)} words, list {fingerprint(self.words)[:6]}"

    def text(self, ids: Iterable[int]) -> tuple[str, ...]:
        return tuple(self.words[i] for i in ids if i not in (PAD, BOS, EOS))

    def decode(self, ids: Iterable[int]) -> str:
        return " ".join(self.text(ids))
