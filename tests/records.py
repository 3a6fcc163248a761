"""Made-up records, for reports."""

import numpy as np

from captionplan.experiments.record import Record, TablePosition


def record(per_image, row="a", seed=0, number=1, lr=0.1, place=None, **changes):
    """`row` None is a record from `evaluate`, outside any study."""
    model = {
        "id": f"{row}-{seed}-{lr}",
        "seed": seed,
        "stage": "captioner",
        "parameters": 2_500_000,
        "dataset": {"name": "toy", "fingerprint": "f" * 16},
        "recipe": {
            "seed": seed,
            "model": {"name": "nic"},
            "captioner": {"lr": lr, "scheduled_sampling": 0.0},
        },
        "cost": [{"stage": "captioner", "seconds": 90.0, "ranks": 2, "device": "CPU"}],
    }
    fields = {
        "dataset": model["dataset"],
        "split": "test",
        "images": len(per_image),
        "oracle": None,
        "images_without_oracle": 0,
        "transfer": False,
        "seen_images": 0,
        "scores": {"CIDEr-D": float(np.mean(per_image))},
        "scorer": "",
        "bad_endings": 0.0,
        "diversity": None,
        "plan_order": None,
        "search": {"best": 1},
        "models": [model],
        "commit": None,
        "cost": {},
        "captions": [{"image_id": i, "caption": f"caption of {row}"} for i in range(len(per_image))],
        "image_scores": {"CIDEr-D": list(map(float, per_image))},
        "placing": row
        and TablePosition(**{"study": "toy", "title": "Toy", "row": row, "number": number} | (place or {})),
    }
    return Record(**fields | changes)


def saved(folder, *records):
    for i, one in enumerate(records):
        one.save(folder / f"{i}.json")
    return folder
