"""`evaluate`: caption a split, score the captions, and leave a record."""

import re
import time
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from captionplan.data.batching import EVALUATION_BATCH, in_batches
from captionplan.data.dataset import Dataset, check_split
from captionplan.experiments import given_plans
from captionplan.experiments.record import Record
from captionplan.metrics.catalogue import DEFAULT_METRICS, choose_metrics, make_metric
from captionplan.metrics.match import Match
from captionplan.metrics.overlap import Cider
from captionplan.metrics.scoring import Scorer, cider_of_each
from captionplan.metrics.sources import NO_SOURCES, Sources, images_of, objects_fingerprint
from captionplan.metrics.style import BadEndings, diversity
from captionplan.metrics.weighted_sum import WeightedSum
from captionplan.models.captions import Caption
from captionplan.models.checkpoint import Checkpoint
from captionplan.models.method import Method
from captionplan.models.request import UNSTEERED, Request
from captionplan.runtime import hardware
from captionplan.runtime.devices import Devices
from captionplan.runtime.errors import InputError
from captionplan.runtime.hardware import Ranks
from captionplan.runtime.privacy import shared_ids
from captionplan.runtime.progress import say, track
from captionplan.runtime.settings import WEIGHTED_SUMS, flatten
from captionplan.runtime.storage import check_results_out, check_writable, fingerprint, slug, write_json
from captionplan.text.lexicon import singular
from captionplan.text.tokens import tokenize
from captionplan.training.loading import load_lender, load_method
from captionplan.training.recipes import stored_recipe
from captionplan.training.run_folder import CAPTIONS, records_folder

# A record's file name, which says how its evaluation differs from the plain one.

CHANGES_IN_A_NAME = 2


def record_name(record: Record, first: Method, metrics: Sequence[str]) -> str:
    """Evaluations that differ get different names, so that none replaces another's record."""
    words = [first.checkpoint.stage, record.split]
    if record.oracle:
        words += ["oracle", record.oracle]
    if (trees := record.dataset.get("trees")) not in (None, first.checkpoint.dataset.get("trees")):
        words.append(f"trees_{trees}")
    usual = flatten(stored_recipe(first.checkpoint.recipe).whole()) | {
        "best": 1,
        "plans": None,
        "unconstrained": False,
    }
    searched = flatten(record.search) | flatten(first.recipe.whole())
    changed = {key: value for key, value in searched.items() if value != usual[key]}
    if len(changed) > CHANGES_IN_A_NAME:
        changed = {"search": fingerprint(changed)[:6]}
    words += [
        f"{key.rpartition('.')[2]}_{re.sub('[: /]', '_', str(value))[-60:]}" for key, value in changed.items()
    ]
    if set(metrics) != set(DEFAULT_METRICS):
        words += sorted(map(slug, metrics))
    if objects := record.dataset.get("objects"):
        words.append(f"objects_{objects[:6]}")
    if record.phrases_from:
        words += ["phrases", record.phrases_from["id"][:6]]
    if record.transfer:
        words += ["transfer", record.dataset["fingerprint"][:6]]
    if len(record.models) > 1 or first.path.name != "model.ckpt":
        words.append(fingerprint([model["id"] for model in record.models])[:6])
    return "-".join(words) + ".json"


# Where a score favours the model that it is scoring.


def caveats(scores: Collection[str], checkpoints: Sequence[Checkpoint]) -> dict[str, str]:
    """By the score's name."""
    if Match.name not in scores:
        return {}
    reasons = []
    if any("siglip" in str(checkpoint.kind.source).lower() for checkpoint in checkpoints):
        reasons.append("reads SigLIP's features")
    if any(map(_was_trained_for_match, checkpoints)):
        reasons.append("was rewarded or chosen by Match")
    return {Match.name: f"Match flatters this model, which {' and '.join(reasons)}."} if reasons else {}


def _was_trained_for_match(checkpoint: Checkpoint) -> bool:
    sections = [checkpoint.recipe.get(stage, {}) for stage in checkpoint.trained_stages]
    choices = [section.get(key) for section in sections for key in WEIGHTED_SUMS]
    sums = [
        WeightedSum.parse("The checkpoint", choice)
        for choice in choices
        if choice not in (None, "loss", "reward")
    ]
    return any(Match.name in chosen.weights for chosen in sums)


# What `evaluate` measures of any model's captions besides their scores.


def measure_diversity(
    results: Sequence[Sequence[Caption]], model: Method, dataset: Dataset, images: list[int]
) -> dict[str, float]:
    training = (tokenize(text) for i in dataset.split("train") for text in dataset.images[i].references)
    learnt = chain(training, model.learnt_text(dataset))
    captions = [[result.words for result in own] for own in results]
    measures = diversity(captions, learnt, model.checkpoint.vocabulary)
    if (most := max(map(len, results))) > 1:
        references = [dataset.images[i].references for i in images]
        ranks = [[own[min(rank, len(own) - 1)].caption for own in results] for rank in range(most)]
        scores = np.array([cider_of_each(texts, references) for texts in ranks])
        measures["captions_an_image"] = sum(map(len, results)) / len(results)
        measures["oracle_best_cider"] = float(scores.max(axis=0).mean())
    return measures


def measure_held_out(
    captions: dict[int, str], words: Sequence[str], dataset: Dataset, split: str
) -> dict[str, float]:
    """How often a caption has one of `words` that a reference has, and how often where no reference does."""
    there = set(dataset.naming(words, split))
    named = wrongly = 0
    for image, caption in captions.items():
        written = {singular(word) for word in tokenize(caption) if word in words}
        seen = {singular(word) for text in dataset.images[image].references for word in tokenize(text)}
        named += bool(written & seen)
        wrongly += bool(written - seen)
    return {"images": len(there), "named": named / max(len(there), 1), "wrongly": wrongly / len(captions)}


def measure_bad_endings(captions: Sequence[str]) -> float:
    metric = BadEndings()
    metric.update([tokenize(caption) for caption in captions])
    return metric.compute().item()


# Captioning a whole split, on one rank or several.


def caption_split(
    model: Method, dataset: Dataset, given: dict[int, Any], request: Request, ranks: Ranks
) -> list[list[Caption]]:
    """The captions of the images in `given`, each of which has there what an oracle gave it, or None.

    Whole batches go round the ranks, so an image has the same companions on any number of them.
    """

    def caption(batch: list[int]) -> list[list[Caption]]:
        pictures = [replace(model.picture(dataset, i), given=given[i]) for i in batch]
        made = zip(pictures, model.caption(pictures, request), strict=True)
        return [[replace(result, image=picture.id) for result in results] for picture, results in made]

    batches = in_batches(list(given), EVALUATION_BATCH)
    own = batches[ranks.rank :: ranks.count]
    with model.computing():
        made = ranks.gather([caption(batch) for batch in track(own, "Captioning batches", len(own))])
    found = []
    for batch in range(len(batches)):
        turn, rank = divmod(batch, ranks.count)
        found.extend(made[rank][turn])
    return found


def evaluate(
    runs: Sequence[Path],
    data: Path,
    split: str = "test",
    stage: str | None = None,
    request: Request = UNSTEERED,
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
    if scored[0].boxes is not None and "plan" not in first.options:
        raise InputError(f"{first.name} does not plan, so it has no boxes to score. Leave out grounding.")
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
        commit=hardware.commit(),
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
        card = scorer(texts, [[(step.label, step.box) for step in own[0].plan] for own in results])
        if Cider.name not in card.image_scores:  # every record has these, whatever its metrics
            card.image_scores[Cider.name] = cider_of_each(texts, [image.references for image in scored])
        checkpoints = [model.checkpoint for model in everyone]
        record = replace(record, **vars(card), caveats=caveats(card.scores, checkpoints))
    record = replace(record, cost=hardware.cost(time.monotonic() - started, ranks, first.recipe.precision))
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
