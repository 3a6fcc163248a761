"""Put trained models into the package: `python experiments/ship.py RUN...`.

Git keeps every version of them for good, so do it only for a final model, and update docs/model-card.md.
"""

import sys
from dataclasses import replace
from pathlib import Path

from safetensors.torch import save_file

from captionplan import shipped
from captionplan.models.wordplan.fitting import rewrite_library
from captionplan.models.wordplan.network import WordPlan
from captionplan.training.loading import load_method
from captionplan.vision import siglip2
from captionplan.vision import siglip2 as windows
from captionplan.vision.locator import SHIPPED as SHIPPED_LOCATOR


def ship(run: Path) -> None:
    model = load_method(run)
    if locator := getattr(model.network, "locator", None):
        save_file({name: own.contiguous() for name, own in locator.state_dict().items()}, SHIPPED_LOCATOR)
        print(f"{SHIPPED_LOCATOR}: {SHIPPED_LOCATOR.stat().st_size / 1e6:.1f} MB")
        return
    if isinstance(model.network, WordPlan):
        with model.computing():
            rewrite_library(model.network, model.recipe.data.max_words)
    path, kind = shipped.path(model.recipe.model["name"]), model.checkpoint.kind
    replace(model.checkpoint, weights=model.network.state_dict()).save(path, small=True)
    print(f"{path}: {path.stat().st_size / 1e6:.1f} MB")
    if kind.source["name"] == windows.SOURCE:
        texts = [*map(windows.OBJECT_PROMPT.format, kind.objects), *kind.attributes]
        vectors = siglip2.TextTower().embed_cached(texts)
        save_file({text: vector.half() for text, vector in zip(texts, vectors, strict=True)}, siglip2.LABELS)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        ship(Path(name))
