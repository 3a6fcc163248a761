"""`evaluate`: caption a split, score the captions, and leave a record."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from captionplan.data.dataset import Dataset, check_split
from captionplan.data.record import Record
from captionplan.data.storage import write_json
from captionplan.errors import InputError
from captionplan.evaluation import given_plans
from captionplan.evaluation.caveats import caveats
from captionplan.evaluation.measures import measure_bad_endings, measure_diversity, measure_held_out
from captionplan.evaluation.record_names import record_name
from captionplan.evaluation.split_captions import caption_split
from captionplan.methods.base import Method
from captionplan.methods.captions import Caption
from captionplan.methods.request import USUAL, Request
from captionplan.metrics.catalogue import choose_metrics, make_metric
from captionplan.metrics.overlap import Cider
from captionplan.metrics.scoring import Scorer, cider_of_each
from captionplan.metrics.sources import NO_SOURCES, Sources, images_of, objects_fingerprint
from captionplan.progress import say
from captionplan.runs.loading import load_lender, load_method
from captionplan.runs.recipe import stored_recipe
from captionplan.runs.run_folder import CAPTIONS, records_folder
from captionplan.runtime import provenance
from captionplan.runtime.devices import Devices
from captionplan.runtime.outputs import check_results_out, check_writable
from captionplan.runtime.privacy import shared_ids


def evaluate(
    runs: Sequence[Path],
    data: Path,
    split: str = "test",
    stage: str | None = None,
    request: Request = USUAL,
    metrics: str | None = None,
    changes: Sequence[str] = (),
    phrases_from: Path | None = None,
    out: Path | None = None,
    devices: Devices | None = None,
    sources: Sources = NO_SOURCES,
) -> Record:
    """`changes` are to how the models search. One that can plan but not yet write gets its plans measured.

    Of several ranks only the first returns. The others exit once their captions are gathered.
    """
    started, chosen = time.monotonic(), choose_metrics(metrics)
    check_split(split)
    if out is not None:
        check_results_out(out)
        if request.plans_file and request.plans_file.resolve() == out.resolve():
            raise InputError(f"--out would replace the plans in {out}. Choose another --out.")
    dataset, models = Dataset.load(data), [load_method(run, stage, changes) for run in runs]
    first, images = models[0], dataset.split(split)
    first.partners = models[1:]
    if phrases_from:
        first.check_options(["phrases_from"], first.name)
        first.lender, request = load_lender(phrases_from, first), replace(request, phrases_from=phrases_from)
    for model in models:
        request = model.checked(request, model.name, ensemble=len(models) > 1)
    oracle, lender = request.oracle or None, first.lender
    everyone = [*models, lender] if lender else models
    writes = bool(
        first.writes or not first.measures_before_writing or out or oracle or request.plans_file or models[1:]
    )
    _check(models, dataset, writes)
    dataset = first.checkpoint.view(dataset)
    scored = sources.supply(list(map(make_metric, chosen if writes else [])), images_of(dataset, images))
    given = dict.fromkeys(images)
    if oracle:
        given = dict(zip(images, first.oracle(dataset, images, oracle), strict=True))
    search = _search(first, request)
    if request.plans_file:
        plans = given_plans.read_plans(request.plans_file, dataset, images)
        given, search["plans"] = (
            given_plans.fitted(first, dataset, plans),
            given_plans.name_of(request.plans_file, plans),
        )

    with (devices or Devices.choose()).running() as ranks:
        ranks.check_alike(
            [dataset.fingerprint, split, oracle, *((m.checkpoint.id, m.recipe.whole()) for m in models)]
        )
        ranks.from_leader(lambda: check_writable(records_folder(models[0].path)))
        scorer = Scorer(chosen if writes and ranks.leads else [], scored)
        for model in everyone:
            model.on(ranks.device)
        results = caption_split(first, dataset, given, request, ranks) if writes else []
    if not ranks.leads:
        raise SystemExit(0)
    ids = shared_ids(image.id for image in dataset.images)
    captions = [_entry(own) | {"image_id": ids[own[0].image]} for own in results]
    plain = [{"image_id": entry["image_id"], "caption": entry["caption"]} for entry in captions]
    if out is not None:
        has_plans = "plan" in first.options or any(own[0].plan for own in results)
        steps = [{"plan": own[0].as_json()["plan"]} if has_plans else {} for own in results]
        write_json(out, [entry | own for entry, own in zip(plain, steps, strict=True)])
        if oracle:
            say(f"{out} holds oracle captions, and its format has no place to say so.")
    texts = [own[0].caption for own in results]
    measures = first.measure(dataset, given, [own[0] for own in results], request)
    if writes and (held_out := first.recipe.data.held_out):
        measures["held_out"] = measure_held_out(
            dict(zip(images, texts, strict=True)), held_out, dataset, split
        )
    reference = dataset.reference | (dataset.trees_reference if oracle and first.reads_trees else {})
    if objects := objects_fingerprint(scored):
        reference["objects"] = objects
    record = Record(
        dataset=reference,
        split=split,
        images=len(images),
        oracle=oracle,
        images_without_oracle=sum(own is None for own in given.values()) if oracle else 0,
        transfer=any(model.checkpoint.dataset["fingerprint"] != dataset.fingerprint for model in models),
        seen_images=len(set().union(*(model.checkpoint.has_seen(dataset, images) for model in everyone))),
        scores={},
        scorer="",
        bad_endings=measure_bad_endings(texts) if writes else None,
        diversity=measure_diversity(results, first, dataset, images) if writes else None,
        plan_order=measures.pop("plan_order", None),
        search=search,
        models=[_describe(model) for model in models],
        commit=provenance.commit(),
        cost={},
        captions=captions,
        made_up_split=dataset.is_made_up(split),
        phrases_from=_describe(lender) if lender else None,
        obedience=measures.pop("obedience", None),
        measures=measures,
    )
    path = records_folder(first.path) / record_name(record, first, chosen)
    if writes:
        write_json(path.parent.with_name(CAPTIONS) / path.name, plain)
        card = scorer(texts)
        if Cider.name not in card.image_scores:  # every record has these, whatever its metrics
            card.image_scores[Cider.name] = cider_of_each(texts, [image.references for image in scored])
        checkpoints = [model.checkpoint for model in everyone]
        record = replace(record, **vars(card), caveats=caveats(card.scores, checkpoints))
    record = replace(record, cost=provenance.cost(time.monotonic() - started, ranks, first.recipe.precision))
    record.save(path)
    say(f"The record is in {path}")
    return record


def _check(models: Sequence[Method], dataset: Dataset, writes: bool) -> None:
    first = models[0]
    for model in models:
        model.checkpoint.view(dataset)
        if writes:
            model.check_writes()
        if not model.checkpoint.labels_alike(first.checkpoint):
            raise InputError(
                f"{first.path} and {model.path} label regions with different taggers. "
                "Train an ensemble's members on one dataset."
            )
        if model.checkpoint.vocabulary.words != first.checkpoint.vocabulary.words:
            raise InputError(
                f"{first.path} has one vocabulary ({first.checkpoint.vocabulary}) and {model.path} another "
                f"({model.checkpoint.vocabulary}). Train an ensemble's members on one dataset."
            )


def _entry(results: Sequence[Caption]) -> dict[str, Any]:
    best, *others = results
    return best.as_recorded() | ({"others": [result.caption for result in others]} if others else {})


def _search(model: Method, request: Request) -> dict[str, Any]:
    recipe = model.recipe.shared(model.recipe.whole())
    return {section: recipe[section] for section in model.search_sections()} | {
        "precision": recipe["precision"],
        "best": request.count,
        "plans": request.plans,
        "unconstrained": request.unconstrained,
    }


def _describe(model: Method) -> dict[str, Any]:
    checkpoint = model.checkpoint
    parameters = sum(parameter.numel() for parameter in model.network.parameters())
    kept = ("stage", "id", "parent", "dataset", "recipe", "validation", "cost")
    described = {key: getattr(checkpoint, key) for key in kept}
    recipe = stored_recipe(checkpoint.recipe)
    described["recipe"] = recipe.shared(recipe.whole())
    return {"seed": model.recipe.seed, "parameters": parameters} | described
