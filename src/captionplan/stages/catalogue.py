"""The stages, by name."""

from typing import Any

from captionplan.stages.captioner import CaptionerStage
from captionplan.stages.completeness import CompletenessStage
from captionplan.stages.connector import ConnectorStage
from captionplan.stages.joint import JointStage
from captionplan.stages.phrases import PhrasesStage
from captionplan.stages.pointer import PointerStage
from captionplan.stages.scst import SCSTStage
from captionplan.stages.stage import Stage

MODULES: dict[str, type[Stage[Any]]] = {
    "pointer": PointerStage,
    "captioner": CaptionerStage,
    "joint": JointStage,
    "scst": SCSTStage,
    "phrases": PhrasesStage,
    "connector": ConnectorStage,
    "completeness": CompletenessStage,
}
