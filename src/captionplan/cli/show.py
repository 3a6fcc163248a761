"""Results on standard output. Plain `print` keeps a caption or a file name from being read as markup."""

import json
import shlex
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from captionplan.experiments.compare import Compared
    from captionplan.experiments.doctor import Examination
    from captionplan.experiments.record import Record
    from captionplan.experiments.score import Coverage, Scored
    from captionplan.experiments.study.jobs import Job
    from captionplan.experiments.study.running import Outcome
    from captionplan.inference.captioning import Captioned
    from captionplan.pages.judging import Tally
    from captionplan.training.estimate import Estimate
    from captionplan.training.finetune import Finetuned

SAMPLES = 4
PLAN_STEPS = 8  # a `full` plan lists every region


def as_json(content: object) -> None:
    print(json.dumps(content, indent=1, default=asdict))


def summary(content: Mapping[str, Any], indent: str = "") -> None:
    for key, value in content.items():
        if key == "plans":
            for entry in value:
                steps = [
                    f"{step['word']} (region {step['region']}: {step['label']})" for step in entry["plan"]
                ]
                _caption(entry["image"], entry["caption"], steps)
        elif isinstance(value, Mapping) and any(isinstance(inner, Mapping) for inner in value.values()):
            print(f"{indent}{key}:")
            summary(value, indent + "  ")
        else:
            line = f"{indent}{key}: {_inline(value)}"
            print(textwrap.fill(line, 100, subsequent_indent=indent + "    ", break_on_hyphens=False))


def record(record: "Record") -> None:
    names = " + ".join(f"{model['recipe']['model']['name']} ({model['stage']})" for model in record.models)
    split = _split(record.split, record.made_up_split)
    print(f"{names} on {record.dataset['name']}, {split}, {record.images} images")
    if record.transfer:
        print("Transfer: the model was trained on another dataset.")
    if record.seen_images:
        print(f"Not held out: the model was trained on {record.seen_images} of these images.")
    if record.oracle in ("typed", "reversed"):
        way = "in reverse" if record.oracle == "reversed" else "in its order"
        print(f"Oracle: each plan is two things from a reference, {way}.")
    elif record.oracle:
        given = "phrases and their order" if record.oracle == "order" else record.oracle
        print(f"Oracle: the {given} come from the references, so these scores are an upper bound.")
    if (plans := record.search.get("plans")) not in (None, "single"):
        print(f"The plans are not the pointer's, but {plans} ones.")
    if record.phrases_from:
        print(f"The noun phrases are from a classifier trained on {record.phrases_from['dataset']['name']}.")
    if record.images_without_oracle:
        lack = "no such reference" if record.obedience else "no tree"
        print(f"{record.images_without_oracle} of the images have {lack}, and got no oracle.")
    _scores(record)
    if record.bad_endings is not None:
        print(f"  {'bad endings':<12}{record.bad_endings:7.1%}")
    for name, share in (record.obedience or {}).items():
        print(f"  {name.replace('_', ' '):<12}{share:7.1%}")
    for caveat in record.caveats.values():
        print(caveat)
    if record.scorer:
        print(f"Scorer: {record.scorer}")
    if record.diversity:
        print("Diversity:", ", ".join(_diversity(name, value) for name, value in record.diversity.items()))
    for group, figures in record.measures.items():
        print(f"{group.replace('_', ' ').capitalize()}: {_inline(figures)}")
    order = record.plan_order or {}
    for key, meaning in (("pairs", "Pairs of mentions in order"), ("first", "First mention ranked first")):
        if f"pointer_{key}" in order:
            pointer, confidence = order[f"pointer_{key}"], order[f"confidence_{key}"]
            print(f"{meaning}: pointer {pointer:.1%}, by confidence {confidence:.1%}")


def scored(result: "Scored") -> None:
    print(f"{result.results} against {_covered(result)}")
    _scores(result)
    if result.domains:
        print("By domain, each scored as its own set. The server may weigh words over the whole set.")
    for domain, scores in result.domains.items():
        print(f"  {domain:<14}" + "".join(f"{name} {value:6.1f}" for name, value in scores.items()))
    print(f"Scorer: {result.scorer}")


def compared(result: "Compared") -> None:
    print(f"Against {_covered(result)}")
    for number, system in enumerate(result.systems):
        print(f"\n{system.results}" + (f", less {result.systems[0].results}" if number else ""))
        for name, value in system.scores.items():
            line = f"  {name:<12}{value:6.1f}"
            if found := system.differences.get(name):
                interval = "no interval"
                if found.p is not None:
                    interval = f"({found.low:+z.1f}, {found.high:+z.1f})".ljust(18) + f"p = {found.p:.3f}"
                line += f"{found.difference:+z8.1f}  {interval}"
            print(line + ("  (lower is better)" if name in result.lower_is_better else ""))
    print("\nIntervals are 95%, from a paired bootstrap over images. They leave out the chance in training.")
    for name, reason in result.unavailable.items():
        print(f"{name} is unavailable: {reason}")
    print(f"Scorer: {result.scorer}")


def _covered(result: "Coverage") -> str:
    share = "" if result.images == result.reference_images else f" of {result.reference_images}"
    return f"{result.references}, {_split(result.split, result.made_up_split)}, {result.images}{share} images"


def jobs(notes: Iterable[tuple["Job", str]]) -> None:
    lines = [(job.placing.number, f"{job.row}, {job.label}", note) for job, note in notes]
    width = max(len(name) for _, name, _ in lines)
    for number, name, note in lines:
        print(f"{number:>3}  {name:<{width}}  {note}", flush=True)


def costs(rows: Sequence[tuple[str, Sequence["Estimate"]]], accelerator: str, at_once: int = 1) -> None:
    """Each row has the stages that are left for it to train."""
    from captionplan.training.estimate import STATED_RATE, is_timed

    width = max(len(name) for name, _ in [*rows, ("in all", ())])
    print(f"{'':<{width}}{'steps':>12}{'hours':>10}{'memory GB':>11}{'disk GB':>9}")
    everything = [stage for _, stages in rows for stage in stages]
    for name, stages in [*rows, ("in all", everything)]:
        steps, hours, disk = (
            sum(getattr(own, key) for own in stages) for key in ("steps", "hours", "disk_gb")
        )
        memory = max((own.memory_gb for own in stages), default=0)
        print(f"{name:<{width}}{steps:12,}{hours:10.{3 if hours < 1 else 1}f}{memory:11.2f}{disk:9.2f}")
    how = (
        f"from a few steps on this {accelerator}" if is_timed(accelerator) else f"for a GPU, at {STATED_RATE}"
    )
    print(
        f"The hours are one device's, {how}. Memory is the largest stage's tensors, to which torch adds 1 GB."
    )
    if at_once > 1:
        longest = max((sum(own.hours for own in stages) for _, stages in rows), default=0)
        hours = max(longest, sum(own.hours for own in everything) / at_once)
        print(f"With {at_once} rows at once, that is about {hours:.2f} hours.")


def examined(found: "Examination") -> None:
    summary(found.machine)
    for check in found.checks:
        print(f"{'ok  ' if check.ok else 'FAIL'}  {check.device:<14}{check.method:<13}{check.note}")
    print("Every check passed." if found.ok else "Some checks failed.")


def outcomes(results: Sequence["Outcome"], split: str, folder: Path) -> None:
    def note(record: "Record | None", error: Exception | None) -> str:
        if record is None:
            return f"FAILED: {' '.join((str(error) or type(error).__name__).split())}"
        scores = "  ".join(f"{k} {v:5.1f}" for k, v in record.scores.items() if k in ("BLEU-4", "CIDEr-D"))
        return scores + "  (oracle)" * bool(record.oracle) + "  (made-up split)" * record.made_up_split

    print(f"\nOn the {split} split:")
    jobs((result.job, note(result.record, result.error)) for result in results)
    if failed := sum(result.record is None for result in results):
        print(f"{failed} of {len(results)} failed. The same command tries them again.")
    if failed < len(results):
        print(f"The records are in {folder}. `captionplan report` makes their tables.")


def _split(name: str | None, made_up: bool) -> str:
    return "no stated split" if name is None else f"{'made-up ' if made_up else ''}{name} split"


def _scores(result: "Record | Scored") -> None:
    for name, value in result.scores.items():
        remark = "  (lower is better)" if name in result.lower_is_better else ""
        print(f"  {name:<12}{value:6.1f}{remark}")
    for name, reason in result.unavailable.items():
        print(f"  {name:<12}unavailable: {reason}")


def _diversity(name: str, value: float) -> str:
    form = ".1%" if name in ("novel", "unique", "vocabulary_usage") else ".2f"
    return f"{name.replace('_', ' ').replace('cider', 'CIDEr-D')} {value:{form}}"


def samples(record: "Record") -> None:
    print()
    for entry in record.captions[:SAMPLES]:
        if "plan" in entry:
            _caption(entry["image_id"], entry["caption"], entry["plan"])
        else:
            print(f"{entry['image_id']}\n  tree:    {entry['brackets']}\n  caption: {entry['caption']}")
    print()


def captions(captioned: "Captioned") -> None:
    """One image's."""
    results, regions = captioned.results, captioned.regions or []
    print(results[0].image)
    for region in regions:
        print(f"  {f'#{region.region}':>4} {region.label:<20} {_inline(region.box or '')}".rstrip())
    for result in results:
        if result.tree is not None:
            pool = ", ".join(f"{phrase.text} {phrase.probability:.2f}" for phrase in result.phrases)
            print(f"  phrases: {pool}\n  caption: {captioned.text(result)}")
            print("  tree:    " + "\n           ".join(_tree_lines(result.tree)))
        else:
            _planned(captioned.text(result) + "  (unsure)" * result.unsure, list(map(str, result.plan)))


def saved(count: int, out: Path | None, sidecars: Sequence[str]) -> None:
    places = [*([str(out)] if out else []), *(f"{suffix} files beside the photos" for suffix in sidecars)]
    print(f"Captioned {count} image{'' if count == 1 else 's'}, into {' and '.join(places)}")


def finetuned(result: "Finetuned") -> None:
    for photo in result.held_out[:SAMPLES]:
        print(f"{photo.image}\n  before: {photo.before}\n  after:  {photo.after}")
    if count := len(result.held_out):
        print(f"\nCIDEr-D on {count} held-out photos: {result.before:.1f} before, {result.after:.1f} after.")
        if result.interval:
            low, high = result.interval
            print(f"The change is between {low:+z.1f} and {high:+z.1f}, by a paired 95% interval.")
        else:
            print("That is too few photos to tell whether fine-tuning helped.")
    if result.kept_starting_weights:
        tuned = shlex.quote(str(Path(result.run, "training")))
        print(f"Fine-tuning made them worse, so {result.run} keeps the starting weights.")
        print(f"To try the fine-tuned ones anyway, use --run {tuned}. More captions should help.")
        return
    if result.learnt_held_out:
        print("That score is a trial's. The new model has learnt those photos too, so it has none.")
    elif not count:
        print("There are too few new photos to hold any out, so there is no score. Try it on others.")
    use = f"captionplan caption PHOTO --run {shlex.quote(result.run)}"
    print(f"The new model, trained on {result.trained_on} photos, is in {result.run}. Use it with `{use}`.")


def tally(result: "Tally") -> None:
    print(f"{result.runs[0]} against {result.runs[1]}, on {result.images} images")
    print(f"Judged by {', '.join(result.judges)}")
    print(f"  {'':<14}{'answers':>8}{'win':>8}{'lose':>8}{'tie':>8}{'kappa':>8}{'p':>10}")
    for name, found in result.criteria.items():
        kappa = "" if found.kappa is None else f"{found.kappa:.2f}"
        shares = "".join(f"{share:8.1%}" for share in (found.win, found.lose, found.tie))
        print(f"  {name:<14}{found.answers:8}{shares}{kappa:>8}{found.p:10.2g}")
    print("kappa is Fleiss's agreement between judges, and p is from a two-sided sign test over images.")


def _tree_lines(node: Mapping[str, Any]) -> Iterator[str]:
    """A merge shows its connector, with a gap for each phrase that hangs below it."""
    if "connector" not in node:
        yield node["text"]
        return
    gaps = [node["left"] and "_", node["connector"], node["right"] and "_"]
    yield f"{' '.join(filter(None, gaps))}  ({node['probability']:.2f})"
    sides = [side for side in (node["left"], node["right"]) if side]
    for side in sides:
        branch, stem = ("└─ ", "   ") if side is sides[-1] else ("├─ ", "│  ")
        for number, line in enumerate(_tree_lines(side)):
            yield (stem if number else branch) + line


def _caption(image: object, caption: str, plan: Sequence[str]) -> None:
    print(image)
    _planned(caption, plan)


def _planned(caption: str, plan: Sequence[str]) -> None:
    steps = [*plan[:PLAN_STEPS], "..."] if len(plan) > PLAN_STEPS else plan
    print(f"  plan:    {' > '.join(steps) or '(none)'}\n  caption: {caption}")


def _inline(value: object) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{key} {_inline(inner)}" for key, inner in value.items())
    if isinstance(value, list):
        return f"[{', '.join(map(_inline, value))}]"
    return f"{value:.4g}" if isinstance(value, float) else str(value)
