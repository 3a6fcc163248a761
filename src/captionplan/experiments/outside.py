"""Another system's results file as a record, so that it stands in a table beside the suite's own models."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from captionplan.data.readers.columns import Fields
from captionplan.experiments.record import Record, gather, is_record
from captionplan.experiments.score import References
from captionplan.metrics.catalogue import choose_metrics
from captionplan.metrics.overlap import Cider
from captionplan.metrics.scoring import Scorer, cider_of_each
from captionplan.metrics.sources import Sources, objects_fingerprint
from captionplan.runtime.errors import InputError, some
from captionplan.runtime.privacy import shared_ids, short_names
from captionplan.runtime.progress import say
from captionplan.runtime.storage import fingerprint
from captionplan.vision.ids import match, namings

STAGE = "results"  # in place of a model's


def whole_split(path: Path, truth: References, split: str, fields: Fields) -> dict[int, str]:
    """The file's captions for every image of a split, in the dataset's order."""
    captions = truth.captions_in(path, fields)
    fields.check_found()
    wanted = [at for at, image in enumerate(truth.known) if image.split == split]
    if missing := [truth.known[at].id for at in wanted if at not in captions]:
        raise InputError(f"{path} has no caption for {len(missing)} of the {split} images: {some(missing)}.")
    return {at: captions[at] for at in wanted}


def results_record(
    name: str,
    captions: dict[int, str],
    truth: References,
    dataset: dict[str, str],
    split: str,
    metrics: str | None,
    sources: Sources,
) -> Record:
    """`captions` are by their images' places in `truth`, and in the order that the record is to have."""
    texts, scorer = (
        list(captions.values()),
        Scorer(choose_metrics(metrics), [truth.images[at] for at in captions], sources),
    )
    card = scorer(texts)
    if Cider.name not in card.image_scores:
        card.image_scores[Cider.name] = cider_of_each(texts, [image.references for image in scorer.images])
    dataset = {key: dataset[key] for key in ("name", "fingerprint")}
    identity, objects = fingerprint(texts), objects_fingerprint(scorer.images)
    model = {"id": identity, "stage": STAGE, "seed": 0, "parameters": None, "dataset": dataset, "cost": []}
    ids = shared_ids(image.id for image in truth.known)
    return Record(
        dataset=dataset | ({"objects": objects} if objects else {}),
        split=split,
        images=len(texts),
        oracle=None,
        images_without_oracle=0,
        transfer=False,
        seen_images=0,
        bad_endings=None,
        diversity=None,
        plan_order=None,
        search={STAGE: identity[:6]},
        models=[model | {"recipe": {"model": {"name": name}}}],
        commit=None,
        cost={},
        captions=[{"image_id": ids[truth.known[at].id], "caption": text} for at, text in captions.items()],
        made_up_split=split in truth.made_up,
        **vars(card),
    )


def records_and_results(
    paths: Sequence[Path], references: Path | None, metrics: str | None, sources: Sources, fields: Fields
) -> list[Record]:
    """What `report` is given. A results file joins each table that is of the same images and references."""
    files = [path for path in paths if path.is_file() and not is_record(path)]
    if references is None:
        if files:
            raise InputError(
                f"{files[0]} is not a captionplan record file. For a results file, add --references."
            )
        if metrics or sources.objects or sources.photos:
            raise InputError(
                "--metrics, --objects and --photos are for results files. Records keep their scores."
            )
        return gather(paths)
    records = gather([path for path in paths if path not in files])
    if not files:
        raise InputError(
            "--references is for results files, and none is named. A folder gives only its records."
        )
    truth = References.read(references, fields)
    hosts = _hosts(records, truth)
    stems = [path.stem.removesuffix(".results") for path in files]
    names = short_names(map(str, files))
    for number, (path, stem) in enumerate(zip(files, stems, strict=True), 1):
        name, captions = stem if stems.count(stem) == 1 else names[str(path)], truth.captions_in(path, fields)
        joined = [(host, order) for host, order in hosts if captions.keys() >= set(order)]
        for host, order in joined:
            own = {at: captions[at] for at in order}
            record = results_record(name, own, truth, host.dataset, host.split, metrics, sources)
            placing = host.placing and replace(
                host.placing, row=name, number=10**6 + number, reference=False, key=""
            )
            records.append(replace(record, placing=placing, made_up_split=host.made_up_split))
        if not joined:
            if hosts or len(files) < len(paths):
                say(f"{path} is not of any record's images and references, so it gets another table.")
            order = sorted(captions)
            dataset = {"name": references.resolve().name, "fingerprint": fingerprint(order)}
            split = truth.coverage(order).split or "unstated"
            own = {at: captions[at] for at in order}
            records.append(results_record(name, own, truth, dataset, split, metrics, sources))
    fields.check_found()
    return records


def _hosts(records: Sequence[Record], truth: References) -> list[tuple[Record, list[int]]]:
    """A record from each table of scores that was scored against `truth`, with its images' places there."""
    tables: dict[tuple[str, ...], tuple[Record, list[int]]] = {}
    for record in records:
        placing = record.placing
        table = (placing.study, placing.table) if placing else ()
        key = (*table, record.dataset["fingerprint"], record.split)
        is_plain = placing is None or (placing.show == "scores" and placing.x is None)
        if key not in tables and is_plain and (order := _order(record, truth)):
            tables[key] = record, order
    return list(tables.values())


def _order(record: Record, truth: References) -> list[int] | None:
    """The references are the record's if they are its dataset's, or if they give its captions its scores."""
    if record.dataset["fingerprint"] == truth.fingerprint:
        return [at for at, image in enumerate(truth.known) if image.split == record.split]
    if not record.captions or Cider.name not in record.image_scores:
        return None
    found = match([[str(entry["image_id"]) for entry in record.captions]], namings(truth.known))
    order = [at for at in found if at is not None and truth.known[at].references]
    if len(order) < len(found):
        return None
    scores = cider_of_each(
        [e["caption"] for e in record.captions], [truth.known[at].references for at in order]
    )
    gaps = (abs(ours - theirs) for ours, theirs in zip(scores, record.image_scores[Cider.name], strict=True))
    return order if max(gaps) < 0.1 else None
