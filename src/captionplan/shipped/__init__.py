"""The trained models that come with the package. docs/model-card.md describes them."""

from pathlib import Path

FOLDER = Path(__file__).parent
FOR_ANY_USE = ("wordplan",)  # with credit. LICENSE.txt has the terms


def path(name: str) -> Path:
    return FOLDER / f"{name}.ckpt"


def names() -> list[str]:
    return sorted(model.stem for model in FOLDER.glob("*.ckpt"))


def find(name: object) -> Path | None:
    """By its name in any letter case, with or without the paper's hyphen."""
    plain = str(name).lower().replace("-", "")
    return path(plain) if plain in names() else None
