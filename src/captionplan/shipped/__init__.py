"""The trained models that come with the package. docs/model-card.md describes them."""

from pathlib import Path

FOLDER = Path(__file__).parent
HSPLAN, COMPCAP = Path("hsplan"), Path("compcap")  # as they are given in place of a run
