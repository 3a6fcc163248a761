"""The trained models that come with the package. docs/model-card.md describes them."""

from pathlib import Path

FOLDER = Path(__file__).parent
HSPLAN, COMPCAP = FOLDER / "hsplan.ckpt", FOLDER / "compcap.ckpt"
