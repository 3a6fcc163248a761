"""Writers of other tools' feature formats, from their descriptions."""

import base64
import json
from dataclasses import dataclass

import h5py
import numpy as np

NAMES = ["yolk", "stop sign,stopsign", "dog", "background", "cat"]
WIDTH, HEIGHT = 640, 480


@dataclass
class Sample:
    id: str
    features: np.ndarray
    boxes: np.ndarray  # pixels
    classes: np.ndarray


def sample(number, regions=3, width=8):
    rng = np.random.default_rng(number)
    corners = np.array([[40 * i, 10 * i, 40 * i + 90, 10 * i + 200] for i in range(regions)], np.float32)
    corners[-1, 2:] = WIDTH, HEIGHT
    features = rng.uniform(0, 9, (regions, width)).astype(np.float32)
    return Sample(str(100 + number), features, corners, (number + np.arange(regions)) % len(NAMES))


def b64(array, dtype=np.float32):
    return base64.b64encode(np.asarray(array, dtype).tobytes()).decode()


def bottom_up_row(s):
    return f"{s.id}\t{WIDTH}\t{HEIGHT}\t{len(s.features)}\t{b64(s.boxes)}\t{b64(s.features)}"


def lxmert_row(s):
    labels = f"{b64(s.classes, np.int64)}\t{b64(np.full(len(s.classes), 0.5))}"
    arrays = f"{len(s.features)}\t{b64(s.boxes)}\t{b64(s.features)}"
    return f"COCO_val2014_{int(s.id):012d}\t{HEIGHT}\t{WIDTH}\t{labels}\t{labels}\t{arrays}"


def with_geometry(s):
    corners = s.boxes / [WIDTH, HEIGHT, WIDTH, HEIGHT]
    return np.hstack([s.features, corners, corners[:, 2:] - corners[:, :2]])


def oscar_row(s):
    return f"{s.id}\t{json.dumps({'num_boxes': len(s.features), 'features': b64(with_geometry(s))})}"


def oscar_labels(s, names=NAMES, order=slice(None)):
    pairs = zip(s.classes[order], s.boxes[order], strict=True)
    return [{"class": names[c].split(",")[0], "conf": 0.5, "rect": box.tolist()} for c, box in pairs]


def write_rows(path, rows, ending="\n"):
    path.write_bytes("".join(row + ending for row in rows).encode())
    return path


def bottom_up(folder, samples, names=NAMES):
    write_rows(folder / "val.tsv.0", map(bottom_up_row, samples[:1]))
    write_rows(folder / "val.tsv.1", map(bottom_up_row, samples[1:]))
    return folder / "val.tsv"


def lxmert(folder, samples, names=NAMES):
    return write_rows(folder / "val2014_obj36.tsv", map(lxmert_row, samples))


def oscar(folder, samples, names=NAMES):
    write_rows(folder / "f.tsv", map(oscar_row, samples))
    write_rows(folder / "l.tsv", [f"{s.id}\t{json.dumps(oscar_labels(s, names))}" for s in samples[::-1]])
    write_rows(folder / "s.tsv", [f'{s.id}\t[{{"height": {HEIGHT}, "width": {WIDTH}}}]' for s in samples])
    return write_rows(folder / "val.yaml", ["feature: f.tsv", "label: l.tsv", "hw: s.tsv", "img: absent.tsv"])


def vinvl(folder, samples, names=NAMES):
    rows = [{"objects": oscar_labels(s, names), "image_w": WIDTH, "image_h": HEIGHT} for s in samples]
    write_rows(
        folder / "predictions.tsv", [f"{s.id}\t{json.dumps(r)}" for s, r in zip(samples, rows, strict=True)]
    )
    rows = [f"{s.id}\t{len(s.features)}\t{b64(with_geometry(s))}" for s in samples]
    return write_rows(folder / "features.tsv", rows)


def npz(folder, samples, names=NAMES):
    for part in ("att", "box", "fc"):
        (folder / f"cocobu_{part}").mkdir()
    for s in samples:
        np.savez_compressed(folder / "cocobu_att" / s.id, **{"z" if int(s.id) % 2 else "feat": s.features})
        np.save(folder / "cocobu_box" / s.id, s.boxes)
        np.save(folder / "cocobu_fc" / s.id, s.features.mean(axis=0))
    return folder / "cocobu_att"


def npy_without_boxes(folder, samples, names=NAMES):
    for s in samples:
        np.save(folder / s.id, s.features)
    return folder


def meshed_memory(folder, samples, names=NAMES, background=1):
    with h5py.File(folder / "coco_detections.hdf5", "w") as file:
        for s in samples:
            classes = 0.3 * np.eye(len(names))[s.classes]
            file[f"{s.id}_cls_prob"] = np.hstack([np.full((len(classes), background), 0.7), classes])
            file[f"{s.id}_features"], file[f"{s.id}_boxes"] = s.features, s.boxes
    return folder / "coco_detections.hdf5"


LABELLED = [lxmert, oscar, vinvl, meshed_memory]
FORMATS = [bottom_up, npz, npy_without_boxes, *LABELLED]
