"""Sets the default model beside SmolVLM on the same photos: CIDEr-D, CHAIR, seconds a photo and memory.

Each system runs in a process of its own, with the same threads and precision, and gets one photo at a time.
"""

import argparse
import csv
import random
import resource
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from statistics import fmean

import captionplan
from captionplan.data.readers.captions import gather
from captionplan.models.request import holds
from captionplan.runtime.storage import write_json
from captionplan.text.tokens import tokenize

SMOLVLM, PROMPT = "HuggingFaceTB/SmolVLM-256M-Instruct", "Describe this image in one short sentence."
MOST_TOKENS = 40
TILED, SCORES = "SmolVLM-256M", ("CIDEr-D", "CHAIR-s", "CHAIR-i")

Captioner = Callable[[Path], str]


def ours() -> Captioner:
    model = captionplan.load()
    return lambda photo: model.caption([photo])[0].caption  # for a list, nothing is drawn


def smolvlm(tiles: bool) -> Captioner:
    """By default it enlarges a photo and reads it in up to 17 tiles. Without `tiles` it reads one."""
    import torch
    from PIL import Image
    from transformers import AutoModelForImageTextToText, AutoProcessor

    from captionplan.runtime.hardware import default_device, resolved

    device = default_device()
    dtype = torch.bfloat16 if resolved("auto", device) == "bf16" else torch.float32
    processor = AutoProcessor.from_pretrained(SMOLVLM, do_image_splitting=tiles)
    model = AutoModelForImageTextToText.from_pretrained(SMOLVLM, dtype=dtype).to(device)
    message = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": PROMPT}]}
    prompt = processor.apply_chat_template([message], add_generation_prompt=True)

    def caption(photo: Path) -> str:
        inputs = processor(text=prompt, images=[Image.open(photo).convert("RGB")], return_tensors="pt")
        written = model.generate(**inputs.to(device, dtype), max_new_tokens=MOST_TOKENS, do_sample=False)
        return processor.decode(written[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True).strip()

    return caption


SYSTEMS = {
    "captionplan": ours,
    "SmolVLM-256M with one tile": partial(smolvlm, tiles=False),
    TILED: partial(smolvlm, tiles=True),
}


def measure(name: str, photos: list[Path]) -> tuple[list[str], float, float]:
    """The captions, the seconds a photo after the first, and the peak memory in GB."""
    caption = SYSTEMS[name]()
    first, started = caption(photos[0]), time.perf_counter()
    captions = [first, *map(caption, photos[1:])]
    seconds = (time.perf_counter() - started) / (len(photos) - 1)
    return captions, seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def rows(folder: Path, count: int, tiled: int, out: Path | None) -> Iterator[str]:
    names = random.Random(0).sample(sorted((folder / "test.txt").read_text(encoding="utf-8").split()), count)
    described = {image.alias: image for image in gather([folder / "captions.json"])}
    images, photos = [described[name] for name in names], [folder / "photos" / name for name in names]
    references, times = {image.id: image.references for image in images}, []
    for name in (name for name in SYSTEMS if name != TILED or tiled):
        own = photos[:tiled] if name == TILED else photos
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            captions, seconds, memory = process.submit(measure, name, own).result()
        times.append(seconds)
        by_id, figures = dict(zip(references, captions, strict=False)), ["not scored"] * len(SCORES)
        if out:
            results = [{"image_id": image, "caption": caption} for image, caption in by_id.items()]
            write_json(out / f"{name.lower().replace(' ', '-')}.results.json", results)
        if own == photos:
            objects = folder / "objects.tsv"
            scores = captionplan.score(by_id, references, metrics="cider,chair", objects=objects)
            figures = [f"{scores[score]:.1f}" for score in SCORES]
        yield f"| {name} | {' | '.join(figures)} | {seconds:.2f} | {seconds / times[0]:.1f} | {memory:.1f} |"


def things_rows(folder: Path, count: int) -> Iterator[str]:
    """A caption names its thing if it has one of its `names`. For the right kind, `kinds` count too."""
    labels = list(csv.DictReader((folder / "labels.tsv").read_text().splitlines(), delimiter="\t"))
    labels = random.Random(0).sample(labels, count)
    for name in (name for name in SYSTEMS if name != TILED):
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            photos = [folder / "photos" / label["image"] for label in labels]
            captions, seconds, memory = process.submit(measure, name, photos).result()
        named, of_kind = shares_right(captions, labels)
        yield f"| {name} | {named:.1f} | {of_kind:.1f} | {seconds:.2f} | {memory:.1f} |"


def shares_right(captions: list[str], labels: list[dict[str, str]]) -> tuple[float, float]:
    def share(*columns: str) -> float:
        return 100 * fmean(
            any(
                holds(tokenize(caption), tokenize(name))
                for key in columns
                for name in label[key].split(", ")
                if name
            )
            for caption, label in zip(captions, labels, strict=True)
        )

    return share("names"), share("names", "kinds")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="coco-small, or a folder laid out like it")
    parser.add_argument("--photos", type=int, default=100, help="how many of its test photos")
    parser.add_argument("--tiled", type=int, help="time SmolVLM's tiles on only so many, or 0, with no score")
    parser.add_argument("--out", type=Path, help="a folder for each system's captions")
    parser.add_argument(
        "--things", type=Path, help="photos of one thing each, with a labels.tsv, to caption too"
    )
    options = parser.parse_args()
    tiled = options.photos if options.tiled is None else options.tiled
    print("| system | CIDEr-D | CHAIR-s | CHAIR-i | seconds a photo | times ours | memory (GB) |")
    print("|---" + "|--:" * 6 + "|")
    for row in rows(options.folder, options.photos, tiled, options.out):
        print(row, flush=True)
    if options.things:
        print(
            "\n| system | named % | right kind % | seconds a photo | memory (GB) |\n|---" + "|--:" * 4 + "|"
        )
        for row in things_rows(options.things, options.photos):
            print(row, flush=True)


if __name__ == "__main__":
    main()
