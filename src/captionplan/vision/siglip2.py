"""SigLIP 2 (Tschannen et al. 2025): its two towers, and the labelled regions that they make of a photo."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from platformdirs import user_cache_path
from safetensors import safe_open
from safetensors.torch import load_file
from torch import Tensor

from captionplan import shipped
from captionplan.runtime import linear
from captionplan.runtime.hardware import resolved, seeing_device
from captionplan.runtime.progress import track
from captionplan.runtime.storage import fingerprint, written_whole
from captionplan.vision import pretrained
from captionplan.vision.backbone import PHOTOS_A_BATCH, stored_settings
from captionplan.vision.features import as_stored, only_regions
from captionplan.vision.image import FeatureKind, ImageFeatures
from captionplan.vision.pretrained import CONFIG, WEIGHTS
from captionplan.vision.vit import ViT

# SigLIP 2's two towers (Tschannen et al. 2025), which put photos and texts in one space.
# Each is loaded alone, in bf16 where the hardware has it. Vectors come back in fp32, on the CPU.
# Shapes: B photos, T texts, P patches, N windows, D the towers' width.

MODEL = "google/siglip2-base-patch16-224"
LABELS = shipped.FOLDER / "siglip2-labels.safetensors"  # the default ones' vectors, which take a minute
TEXTS_A_BATCH = {"cpu": 32, "cuda": 512, "mps": 128}


class TextTower:
    """The network is fetched and loaded when a text first needs it, which a cached one does not."""

    def __init__(self, model: str = MODEL, device: torch.device | None = None) -> None:
        self.name = model
        self.device = device or seeing_device()
        folder = pretrained.vision_folder(model)
        # SigLIP's logit for a photo and a text is `logit_scale * cosine + logit_bias`.
        with pretrained.reading(folder), safe_open(folder / WEIGHTS, "pt") as stored:
            self.logit_scale = float(stored.get_tensor("logit_scale").exp())
            self.logit_bias = float(stored.get_tensor("logit_bias"))

    @torch.no_grad()
    def embed(self, texts: Sequence[str]) -> Tensor:
        """[T, D] unit vectors. Texts are put in lower case, and cut or padded to 64 tokens."""
        config, step = self._network.config, TEXTS_A_BATCH[self.device.type]
        vectors = [torch.zeros(0, config.projection_size)]
        for start in range(0, len(texts), step):
            # The tower was trained on padding with no mask, and reads its vector off the last position.
            tokens = self._tokenizer(
                [text.lower() for text in texts[start : start + step]],
                padding="max_length",
                truncation=True,
                max_length=config.max_position_embeddings,
                return_tensors="pt",
            )
            with torch.autocast(self.device.type, enabled=False):
                output = self._network(input_ids=tokens.input_ids.to(self.device))
            vectors.append(output.pooler_output.float().cpu())
        return F.normalize(torch.cat(vectors), dim=-1)

    def embed_cached(self, texts: Sequence[str]) -> Tensor:
        """`embed` for texts that come back, such as words and labels. Each is kept in the user's cache."""
        vectors = {text: self._shipped[text].float() for text in texts if text in self._shipped}
        files = {
            text: self._cache / f"{fingerprint(text.lower())}.npy" for text in texts if text not in vectors
        }
        vectors |= {text: vector for text, file in files.items() if (vector := _kept(file)) is not None}
        new, step = [text for text in files if text not in vectors], TEXTS_A_BATCH[self.device.type]
        batches = [new[start : start + step] for start in range(0, len(new), step)]
        for batch in track(batches, "Embedding words", len(new), len):
            for text, vector in zip(batch, self.embed(batch), strict=True):
                vectors[text] = vector
                # A cache that cannot be written costs only time.
                with suppress(OSError), written_whole(files[text]) as temporary, temporary.open("wb") as file:
                    np.save(file, vector.numpy())
        return torch.stack([vectors[text] for text in texts]) if texts else self.embed([])

    @cached_property
    def _shipped(self) -> dict[str, Tensor]:
        return load_file(LABELS) if self.name == MODEL else {}

    @cached_property
    def _cache(self) -> Path:
        """A folder for these weights at this precision."""
        stat = (weights := pretrained.folder_of(self.name) / WEIGHTS).stat()
        made_with = [str(weights), stat.st_size, stat.st_mtime_ns, str(_dtype(self.device))]
        # Those in "text-vectors" itself are not read, since some were made with a blank tokenizer.
        return user_cache_path("captionplan") / "text-vectors" / "2" / fingerprint(made_with)

    @cached_property
    def _network(self) -> Any:
        tower = pretrained.load("SiglipTextModel", self.name, dtype=_dtype(self.device))
        linear.adopt(tower)
        return tower.eval().to(self.device)

    @cached_property
    def _tokenizer(self) -> Any:
        return pretrained.tokenizer(self.name)


class VisionTower:
    def __init__(self, model: str = MODEL, device: torch.device | None = None) -> None:
        self.device = device or seeing_device()
        folder = pretrained.vision_folder(model)
        with pretrained.reading(folder):
            self._network = ViT(folder / WEIGHTS, folder / CONFIG, self.device, _dtype(self.device))
        self.width: int = self._network.width
        self.size: int = self._network.config["image_size"]
        self.grid: int = self.size // self._network.patch  # patches a side

    def shrink(self, photo: Image.Image) -> Image.Image:
        """The square that the tower reads. Giving it in place of the photo changes nothing."""
        return photo.resize((self.size, self.size), Image.Resampling.BILINEAR)

    def embed(self, photos: Sequence[Image.Image]) -> Tensor:
        """[B, D] unit vectors of one batch of RGB photos."""
        return F.normalize(self.encode(photos)[0], dim=-1)

    @torch.no_grad()
    def encode(self, photos: Sequence[Image.Image]) -> tuple[Tensor, Tensor]:
        """Whole-photo vectors [B, D], and patch vectors [B, P, D], which stay on the device."""
        pixels = torch.from_numpy(np.stack([np.array(self.shrink(photo)) for photo in photos]))
        pixels = pixels.to(self.device).permute(0, 3, 1, 2) / 127.5 - 1
        with torch.autocast(self.device.type, enabled=False):
            patches = self._network.patches(pixels)
        return self.pool(patches, torch.ones(1, self.grid**2, dtype=torch.bool))[:, 0], patches

    @torch.no_grad()
    def pool(self, patches: Tensor, inside: Tensor) -> Tensor:
        """[B, N, D]: the tower's own pooling head, shown only the patches `inside` [N, P] each window."""
        with torch.autocast(self.device.type, enabled=False):
            return self._network.pool(patches, inside).float().cpu()

    @torch.no_grad()
    def directions(self, patches: Tensor) -> np.ndarray:
        """[B, P, D] each patch in the text tower's space, at whatever length fills a byte."""
        with torch.autocast(self.device.type, enabled=False):
            vectors = self._network.each(patches).float()
        return (127 * F.normalize(vectors, p=torch.inf, dim=-1)).round().to(torch.int8).cpu().numpy()


def _kept(file: Path) -> Tensor | None:
    """A cached vector, unless it is missing or damaged."""
    with suppress(OSError, ValueError, EOFError):
        vector = torch.from_numpy(np.load(file))
        if abs(float(vector.norm()) - 1) < 1e-5:
            return vector
    return None


def _dtype(device: torch.device) -> torch.dtype:
    return torch.bfloat16 if resolved("auto", device) == "bf16" else torch.float32


# SigLIP 2 as a source of labelled regions: the whole photo, and a grid of windows that overlap.
# The tower's own head pools each window's patches, so a region lies in the text tower's space, and its
# labels are the nearest texts.
# Shapes: B photos, P patches, N regions, Q queries, D the towers' width.

SOURCE = "siglip2"
OBJECT_PROMPT = "a photo of a {}."


@dataclass(frozen=True)
class WindowSettings:
    model: str = MODEL
    windows: int = 3  # across, and down
    window_patches: int = 6  # a window's side, where the photo's is 14
    objects_kept: int = 5
    attributes_kept: int = 3


class Windows:
    def __init__(
        self,
        settings: WindowSettings,
        objects: list[str],
        attributes: list[str],
        device: torch.device | None = None,
    ) -> None:
        self.settings = settings
        self.vision = VisionTower(settings.model, device)
        self.batch_size = PHOTOS_A_BATCH[self.vision.device.type]
        self.inside, self.boxes = _layout(self.vision.grid, settings)

        self.text = TextTower(settings.model, device)
        self.objects = self.text.embed_cached([OBJECT_PROMPT.format(name) for name in objects])
        self.attributes = self.text.embed_cached(attributes)

        width = self.vision.width
        self.kind = FeatureKind({"name": SOURCE, **asdict(settings)}, width, width, objects, attributes)

    @classmethod
    def for_kind(cls, kind: FeatureKind) -> Self:
        """The backbone that makes more features of `kind`."""
        return cls(stored_settings(kind, WindowSettings), kind.objects, kind.attributes)

    def shrink(self, photo: Image.Image) -> Image.Image:
        return self.vision.shrink(photo)

    def read(self, photos: Mapping[str, Image.Image]) -> Iterator[ImageFeatures]:
        whole, patches = self.vision.encode(list(photos.values()))
        return self.from_tower(list(photos), [photo.size for photo in photos.values()], whole, patches)

    def from_tower(
        self, ids: Sequence[str], sizes: Sequence[tuple[int, int]], whole: Tensor, patches: Tensor
    ) -> Iterator[ImageFeatures]:
        """From the vision tower's outputs, [B, D] and [B, P, D], to each photo's regions."""
        windows = self.vision.pool(patches, self.inside)
        vectors = F.normalize(torch.cat([whole[:, None], windows], dim=1), dim=-1)
        object_scores, object_ids = self._best(vectors, self.objects, self.settings.objects_kept)
        attribute_scores, attribute_ids = self._best(vectors, self.attributes, self.settings.attributes_kept)
        directions = self.vision.directions(patches)
        for i, image_id in enumerate(ids):
            image = ImageFeatures(
                id=image_id,
                size=np.array(sizes[i]),
                global_feature=vectors[i, 0].numpy(),
                features=vectors[i].numpy(),
                boxes=self.boxes,
                object_ids=object_ids[i],
                object_scores=object_scores[i],
                attribute_ids=attribute_ids[i],
                attribute_scores=attribute_scores[i],
                patches=directions[i],
            )
            yield as_stored(image)

    def look_for(self, photo: Image.Image, thing: str) -> tuple[ImageFeatures, float]:
        """The one region that is most like `thing`, and the score that `thing` would have as a label."""
        (image,) = self.read({"": photo})
        queries = torch.cat([self.objects, self.text.embed_cached([OBJECT_PROMPT.format(thing)])])
        scores = self._scores(torch.from_numpy(image.features).float(), queries)[:, -1]
        return only_regions(image, [int(scores.argmax())]), float(scores.max())

    def _best(self, vectors: Tensor, queries: Tensor, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Scores and ids [B, N, count] of each region's best queries."""
        best = self._scores(vectors, queries).topk(min(count, len(queries)))
        return best.values.numpy(), best.indices.numpy()

    def _scores(self, vectors: Tensor, queries: Tensor) -> Tensor:
        """[..., Q] a softmax over the queries.

        With their common direction removed and their lengths made equal, broad words such as "man" can
        compete with narrow ones.
        """
        centred = queries - queries.mean(dim=0)
        equalised = F.normalize(centred, dim=-1) * centred.norm(dim=-1).mean()
        return (self.text.logit_scale * vectors @ equalised.T).softmax(dim=-1)


def _layout(grid: int, settings: WindowSettings) -> tuple[Tensor, np.ndarray]:
    """Which patches lie in each window [N - 1, P], and the regions' boxes [N, 4], the whole photo's first."""
    side = settings.window_patches
    starts = np.linspace(0, grid - side, settings.windows).round().astype(int).tolist()
    corners = [(left, top, left + side, top + side) for top in starts for left in starts]
    inside = torch.zeros(len(corners), grid, grid, dtype=torch.bool)
    for window, (left, top, right, bottom) in zip(inside, corners, strict=True):
        window[top:bottom, left:right] = True
    return inside.flatten(1), np.array([(0, 0, grid, grid), *corners]) / grid
