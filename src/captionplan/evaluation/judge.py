"""`judge`: a blind page on which people compare two runs, and its key."""

import random
from dataclasses import asdict
from pathlib import Path

from captionplan.data.storage import fingerprint, write_text
from captionplan.data.tokenizer import as_text, tokenize
from captionplan.evaluation.gallery import shown_ids
from captionplan.inference.backdrop import backdrop
from captionplan.inference.subjects import Subjects
from captionplan.inference.systems import Results, open_systems, predict_with_each
from captionplan.ingest.captions.columns import NO_FIELDS, Fields
from captionplan.methods.request import USUAL
from captionplan.progress import say
from captionplan.reports.judging import ANSWERS, CRITERIA, KEY, KEY_FILE, Key, Pair
from captionplan.reports.templates import render
from captionplan.runtime.outputs import check_free
from captionplan.runtime.privacy import run_names

PAGE_FILE = "judge.html"


def judge(
    runs: tuple[Path, Path],
    subjects: Subjects,
    out: Path,
    count: int,
    seed: int,
    overwrite: bool,
    fields: Fields = NO_FIELDS,
) -> Path:
    check_free(out, [PAGE_FILE, KEY_FILE], overwrite)
    models, subjects = open_systems(runs, subjects, fields)
    made = predict_with_each(models, subjects.sample(count, seed), [USUAL] * 2)
    # Not by the seed alone, or every page would have its sides in one order, which a judge could know.
    chance = random.Random(fingerprint([seed, [own.results[0].caption for both in made for own in both]]))
    swaps = chance.sample([False, True] * -(-len(made) // 2), len(made))  # as near to half as it goes
    pairs, shown, ids = [], [], shown_ids(subjects)
    for (ours, theirs), swap in zip(made, swaps, strict=True):
        a, b = (own.results[0].caption for own in ((theirs, ours) if swap else (ours, theirs)))
        if any(isinstance(system, Results) for system in models):  # capitals would give it away
            a, b = (as_text(" ".join(tokenize(caption))) for caption in (a, b))
        pairs.append(Pair(ids[ours.picture.id], (a, b), "b" if swap else "a"))
        photo = backdrop(ours.picture, models[0].kind).source
        shown.append(((a, b), photo, list(map(as_text, ours.picture.references))))
    first, second = run_names(runs)
    names = (first, second)
    key = Key(fingerprint([names, list(map(asdict, pairs))]), names, pairs)
    if same := sum(pair.captions[0] == pair.captions[1] for pair in pairs):
        say(f"The two captions are the same for {same} of the {len(pairs)} images.")
    page = render(
        "judge.html", pairs=shown, criteria=CRITERIA, stamp=ANSWERS.stamp() | {"comparison": key.comparison}
    )
    KEY.write_json(out / KEY_FILE, asdict(key))
    write_text(out / PAGE_FILE, page)
    say(f"Send the judges the page alone. Keep {out / KEY_FILE} for `captionplan tally`.")
    return out / PAGE_FILE
