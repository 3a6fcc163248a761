"""OWL-ViT as a source of labelled regions.

Shapes: B photos, P patches (each proposes one box), Q queries, D the image encoder's width.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from captionplan.runtime import linear
from captionplan.runtime.errors import InputError
from captionplan.runtime.hardware import seeing_device
from captionplan.vision import pretrained
from captionplan.vision.backbone import PHOTOS_A_BATCH, stored_settings
from captionplan.vision.features import as_stored, only_regions
from captionplan.vision.image import FeatureKind, ImageFeatures, overlaps

SOURCE = "owlvit"
OBJECT_PROMPTS = ("{}", "a photo of a {}")


@dataclass(frozen=True)
class DetectorSettings:
    model: str = "google/owlvit-base-patch32"
    size: int = 384  # photos are squeezed to this square
    regions: int = 20
    overlap: float = 0.6  # a box is dropped if its IoU with a better one is above this
    regions_a_label: int = 3  # so that a forest does not fill every place with trees
    objects_kept: int = 5
    attributes_kept: int = 3


class Detector:
    def __init__(
        self,
        settings: DetectorSettings,
        objects: list[str],
        attributes: list[str],
        device: torch.device | None = None,
    ) -> None:
        self.settings = settings
        self.device = device or seeing_device()
        self.batch_size = PHOTOS_A_BATCH[self.device.type]
        self.model = pretrained.load("OwlViTForObjectDetection", settings.model)
        self.tokenizer = pretrained.tokenizer(settings.model)
        self.model.eval().requires_grad_(False).to(self.device)
        linear.adopt(self.model)
        self._read_as_corner_tile()

        self.object_queries = self._queries(objects)
        # Without their common direction, attribute words compete on meaning alone.
        described = self._embed(attributes)
        self.attribute_queries = F.normalize(described - described.mean(dim=0), dim=-1)

        width = self.model.config.vision_config.hidden_size
        self.kind = FeatureKind({"name": SOURCE, **asdict(settings)}, width, width, objects, attributes)

    @classmethod
    def for_kind(cls, kind: FeatureKind) -> Self:
        """The detector that makes more features of `kind`."""
        return cls(stored_settings(kind, DetectorSettings), kind.objects, kind.attributes)

    def _read_as_corner_tile(self) -> None:
        """Present a small input as the top left corner of a full-size one.

        OWL-ViT was trained on mosaics of photos, so cutting the grid of position embeddings gives
        better labels than interpolating it (figures in docs/results-papers.md).
        """
        config = self.model.config.vision_config
        size, patch = self.settings.size, config.patch_size
        if size % patch or not patch <= size <= config.image_size:
            raise InputError(
                f"--size must be a multiple of {patch}, at most {config.image_size}, not {size}."
            )
        full, side = config.image_size // patch, size // patch
        corner = torch.arange(full * full, device=self.device).view(full, full)[:side, :side].flatten()
        embeddings = self.model.owlvit.vision_model.embeddings
        embeddings.position_ids = F.pad(corner + 1, (1, 0))[None]  # position 0 is the class token's
        embeddings.image_size = size
        self.box_bias = self.model.box_bias[corner]
        self.box_scale = full / side

    def _queries(self, objects: Sequence[str]) -> Tensor:
        prompted = [self._embed([prompt.format(name) for name in objects]) for prompt in OBJECT_PROMPTS]
        return F.normalize(torch.stack(prompted).mean(dim=0), dim=-1)

    def _embed(self, texts: Sequence[str]) -> Tensor:
        owlvit = self.model.owlvit
        longest = self.model.config.text_config.max_position_embeddings
        parts = []
        for start in range(0, len(texts), 256):
            tokens = self.tokenizer(
                texts[start : start + 256],
                padding=True,
                truncation=True,
                max_length=longest,
                return_tensors="pt",
            )
            parts.append(owlvit.text_projection(owlvit.text_model(**tokens.to(self.device)).pooler_output))
        return F.normalize(torch.cat(parts), dim=-1)

    def shrink(self, photo: Image.Image) -> Image.Image:
        return photo.resize((self.settings.size, self.settings.size), Image.Resampling.BICUBIC)

    def read(self, photos: Mapping[str, Image.Image]) -> Iterator[ImageFeatures]:
        """The regions of each photo, under the id that it is given."""
        for patches in self._detect(photos)[0]:
            scores, labels = patches.object_scores[:, 0], patches.object_ids[:, 0]
            yield as_stored(only_regions(patches, suppress(patches.boxes, scores, labels, self.settings)))

    @torch.inference_mode()
    def look_for(self, photo: Image.Image, thing: str) -> tuple[ImageFeatures, float]:
        """The one region that is most like `thing`, under its usual labels, and its score for `thing`."""
        (patches,), merged = self._detect({"": photo})
        scores = self._best(merged, self._queries([thing]), 1)[0].flatten()
        return as_stored(only_regions(patches, [int(scores.argmax())])), float(scores.max())

    @torch.inference_mode()
    def scores(self, photos: Mapping[str, Image.Image]) -> tuple[np.ndarray, np.ndarray]:
        """Every patch's box [B, P, 4], and its score [B, P, Q] for each of the objects."""
        images, merged = self._detect(photos)
        logits, _ = self.model.class_predictor(merged, self.object_queries)
        return np.stack([image.boxes for image in images]), logits.sigmoid().cpu().numpy()

    @torch.inference_mode()
    def _detect(self, photos: Mapping[str, Image.Image]) -> tuple[list[ImageFeatures], Tensor]:
        """Each photo with a region for every patch, and what the class head reads [B, P, D]."""
        from transformers.utils.constants import OPENAI_CLIP_MEAN, OPENAI_CLIP_STD  # slow to import

        model, settings = self.model, self.settings
        squeezed = np.stack([np.array(self.shrink(photo)) for photo in photos.values()])
        pixels = torch.from_numpy(squeezed).to(self.device) / 255
        pixels = (pixels - pixels.new_tensor(OPENAI_CLIP_MEAN)) / pixels.new_tensor(OPENAI_CLIP_STD)

        vision = model.owlvit.vision_model
        tokens = vision.post_layernorm(vision(pixel_values=pixels.permute(0, 3, 1, 2)).last_hidden_state)
        patches = tokens[:, 1:]  # [B, P, D]
        merged = model.layer_norm(patches * tokens[:, :1])  # what OWL-ViT's two heads read
        centre, extent = ((model.box_head(merged) + self.box_bias).sigmoid() * self.box_scale).chunk(
            2, dim=-1
        )
        boxes = torch.cat([centre - extent / 2, centre + extent / 2], dim=-1).clamp(0, 1).cpu().numpy()
        object_scores, object_ids = self._best(merged, self.object_queries, settings.objects_kept)
        attribute_scores, attribute_ids = self._best(merged, self.attribute_queries, settings.attributes_kept)
        features = patches.cpu().numpy()

        images = [
            ImageFeatures(
                id=image_id,
                size=np.array(photo.size),
                global_feature=features[i].mean(axis=0),
                features=features[i],
                boxes=boxes[i],
                object_ids=object_ids[i],
                object_scores=object_scores[i],
                attribute_ids=attribute_ids[i],
                attribute_scores=attribute_scores[i],
            )
            for i, (image_id, photo) in enumerate(photos.items())
        ]
        return images, merged

    def _best(self, merged: Tensor, queries: Tensor, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Scores and ids [B, P, count] of each patch's best queries."""
        logits, _ = self.model.class_predictor(merged, queries)
        best = logits.topk(min(count, len(queries)))
        return best.values.sigmoid().cpu().numpy(), best.indices.cpu().numpy()


def suppress(
    boxes: np.ndarray, scores: np.ndarray, labels: np.ndarray, settings: DetectorSettings
) -> list[int]:
    """Greedy overlap suppression across labels: the indices of the boxes to keep, best first."""
    dropped = np.zeros(len(boxes), dtype=bool)
    uses: Counter[int] = Counter()
    kept: list[int] = []
    for i in np.argsort(-scores, kind="stable").tolist():
        if dropped[i] or uses[labels[i]] == settings.regions_a_label:
            continue
        kept.append(i)
        if len(kept) == settings.regions:
            break
        uses[labels[i]] += 1
        dropped |= overlaps(boxes[i, None], boxes)[0] > settings.overlap
    return kept
