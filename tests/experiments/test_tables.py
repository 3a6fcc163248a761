import json
import re

import numpy as np
import pytest

from captionplan.experiments.figures import figure
from captionplan.experiments.record import Quoted, gather
from captionplan.experiments.tables import FORMATS, latex, markdown, tables_of
from captionplan.metrics.bootstrap import difference
from captionplan.pages.report import page
from tests.records import record, saved

IMAGES = np.random.default_rng(0).gamma(2, 30, 400)
NOISE = np.random.default_rng(1).normal(0, 20, (3, 400))


def test_seeds_are_one_row_with_their_mean_spread_and_cost():
    (table,) = tables_of([record([score] * 4, seed=seed) for seed, score in enumerate([50, 52, 57])])
    assert dict(zip(table.header, *table.cells, strict=True)) == {
        "model": "a",
        "seeds": "3",
        "CIDEr-D": "53.0 ± 3.6",
        "parameters (M)": "2.5",
        "training (min)": "3.0",
    }


def test_the_interval_is_paired_and_marks_what_is_not_resolved():
    wobble = NOISE[0] - NOISE[0].mean()
    rows = [
        record(IMAGES + 0.5, "a little better", number=1),
        record(IMAGES + 0.5 + wobble, "noisy", number=2),
    ]
    (table,) = tables_of([*rows, record(IMAGES, "base", number=3, place={"reference": True})])
    little, noisy, base = table.columns[table.header.index("difference")].shown
    assert (little, noisy[:4], noisy[-1], base) == ("+0.5 (+0.5, +0.5)", "+0.5", "†", "reference")
    found = table.rows[1].difference
    assert (found.high - found.low) / 2 == pytest.approx(1.96 * wobble.std() / 20, rel=0.1)


def test_a_gap_that_one_seed_makes_is_not_resolved():
    base, lucky = np.tile(IMAGES, (3, 1)), IMAGES + np.array([[9], [-1], [-2]])
    assert not difference(lucky, base).resolved
    assert not difference(lucky + 1, lucky).resolved
    assert difference(lucky + 1, lucky, same_models=True).resolved


def test_datasets_and_splits_never_share_a_table():
    other = {"name": "another", "fingerprint": "0" * 16}
    tables = tables_of([record([1]), record([2], "b", split="val"), record([3], "c", dataset=other)])
    assert [len(table.rows) for table in tables] == [1, 1, 1]
    assert len({table.name for table in tables}) == len({table.setting for table in tables}) == 3


def test_other_settings_are_never_averaged_as_seeds_and_a_copy_counts_once():
    first = record([1], None)
    (table,) = tables_of([first, first, record([3], None, seed=1), record([9], None, seed=2, lr=0.5)])
    assert [cells[:3] for cells in table.cells] == [
        ("nic after captioner, captioner.lr=0.1", "2", "2.0 ± 1.4"),
        ("nic after captioner, captioner.lr=0.5", "1", "9.0"),
    ]


def test_what_is_not_a_fair_score_says_so():
    rows = [
        record([1], "a", oracle="plans"),
        record([1], "b", transfer=True),
        record([1], "c", seen_images=1),
    ]
    (table,) = tables_of(rows)
    assert table.values["model"] == ["a (oracle)", "b (transfer)", "c (trained on 1 of these images)"]
    assert "made-up test split" in tables_of([record([1], made_up_split=True)])[0].setting


def test_quoted_figures_stand_apart():
    quoted = [Quoted("a paper", ["CIDEr-D", "SPICE"], {"SGAE": [127.8, None]})]
    ours, theirs = tables_of([record([1], seed=seed, place={"quoted": quoted}) for seed in (0, 1)])
    assert (ours.values["model"], theirs.cells) == (["a"], [("SGAE", "127.8", "")])
    assert (theirs.setting, theirs.header[0]) == ("quoted from a paper", "model (quoted)")


def test_a_curves_points_are_compared_at_the_same_x():
    points = [
        record([x * k] * 2, row, place={"x": x, "x_label": "n"})
        for row, k in [("a", 1), ("b", 3)]
        for x in (1, 2)
    ]
    assert tables_of(points)[0].values["difference"] == [None, None, 2, 4]
    assert tables_of(points, reference="B")[0].values["difference"] == [-2, -4, None, None]
    assert tables_of(points[:2])[0].values["difference"] == [None, 1]


def test_a_record_with_no_scores_by_image_gets_no_interval():
    (table,) = tables_of([record([1]), record([2], "b", number=2, image_scores={})])
    assert "difference" not in table.header


def test_a_ratio_of_sums_gets_the_interval_of_that_ratio():
    rng = np.random.default_rng(3)
    named = rng.integers(0, 9, (2, 1, 400))
    shares = rng.binomial(named, 0.6 / named.clip(min=1)) / named.clip(min=1)  # long captions err less often
    ratios = (shares * named).sum(axis=(1, 2)) / named.sum(axis=(1, 2))
    found = difference(*shares, weights=list(named))
    assert found.mean == pytest.approx(ratios[0] - ratios[1])
    # The delta method's standard error of a ratio.
    parts = [(s - r) * n / n.mean() for s, r, n in zip(shares, ratios, named, strict=True)]
    assert (found.high - found.low) / 2 == pytest.approx(1.96 * (parts[0] - parts[1]).std() / 20, rel=0.1)


def scored(row, number, wrong, **changes):
    return record(
        [1, 1],
        row,
        number=number,
        scores={"MyScore": 4.0 * number, "CIDEr-D": 1.0, "CHAIR-i": wrong / 4, "Match": 12.0},
        image_scores={"CIDEr-D": [1, 1], "CHAIR-i": [wrong, 0], "MyScore": [4 * number] * 2},
        image_weights={"CHAIR-i": [1, 3]},
        lower_is_better=["CHAIR-i"],
        **changes,
    )


def test_every_score_gets_a_column_and_an_interval_and_says_how_to_read_it():
    (table,) = tables_of([scored("a", 1, 100), scored("b", 2, 0, caveats={"Match": "It flatters."})])
    assert table.header[1:8] == [
        *("CIDEr-D", "CHAIR-i", "Match", "MyScore"),
        *("difference", "CHAIR-i difference", "MyScore difference"),
    ]
    assert [table.values[f"{name} difference"][1] for name in ("CHAIR-i", "MyScore")] == [-25, 4]
    assert [cells[3] for cells in table.cells] == ["12.0", "12.0 ‡"]
    assert table.values["Match caveat"] == [None, "It flatters."]
    assert {"Lower is better for CHAIR-i.", "‡ It flatters."} <= set(table.notes)
    assert "‡" not in latex(table)
    (longer,) = tables_of([scored("a", 1, 100), scored("b", 2, 0), scored("c", 3, 50)])
    assert b"CHAIR-i (lower is better)" in figure(longer)


def test_two_evaluations_of_the_same_captions_are_one_row_with_the_scores_of_both():
    later = record([1], None, scores={"CHAIR-s": 7.0}, image_scores={}, metrics=["CHAIR"])
    (table,) = tables_of([record([1], None), later])
    assert (table.values["CIDEr-D"], table.values["CHAIR-s"]) == ([1], [7])


def test_a_folder_gives_its_records_once_and_nothing_else(tmp_path):
    saved(tmp_path / "studies" / "records" / "toy", record([1]))
    saved(tmp_path / "studies" / "toy" / "a" / "seed-0" / "records", record([1], None))
    saved(tmp_path / "run" / "records", record([2], None))
    (tmp_path / "results.json").write_text('[{"image_id": 1, "caption": "a"}]')
    assert [one.scores["CIDEr-D"] for one in gather([tmp_path])] == [2, 1]


def test_a_record_that_an_editor_saved_again_is_the_same(tmp_path):
    path = saved(tmp_path, one := record([1])) / "0.json"
    text = json.dumps(json.loads(path.read_text()), indent=4, sort_keys=True)
    path.write_text(text.replace("\n", "\r\n"), encoding="utf-8-sig")
    assert gather([tmp_path]) == gather([path]) == [one]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda text: text[:300], "is damaged"),
        (lambda text: text.replace('"split"', '"part"'), "is damaged (split"),
        (lambda text: text.replace('"parameters"', '"size"'), "is damaged (models.0.parameters"),
        (lambda text: text.replace('"images": 2', '"images": 3'), "is damaged"),
        (lambda text: '[{"image_id": 1, "caption": "a"}]', "not a captionplan record"),
    ],
)
def test_a_bad_record_is_named_and_nothing_is_written(cli, tmp_path, spoil, message):
    path = saved(tmp_path, record([1, 2])) / "0.json"
    path.write_text(spoil(path.read_text()))
    result = cli("report", path, "--out", tmp_path / "out")
    assert (result.status, message in result.err, "0.json" in result.err) == (2, True, True)
    assert not (tmp_path / "out").exists()


def test_with_no_true_difference_one_in_twenty_at_most_is_resolved():
    rng = np.random.default_rng(2)
    pairs = rng.normal(0, 2, (60, 2, 3, 1)) + rng.normal(0, 3, (60, 2, 3, 50))
    assert sum(difference(*pair).resolved for pair in pairs) <= 5


def test_an_oracle_is_never_the_reference_by_default():
    (table,) = tables_of([record([9], None, oracle="plans"), record([1], None)])
    assert [(row.label, row.reference) for row in table.rows] == [
        ("nic after captioner with oracle plans", False),
        ("nic after captioner", True),
    ]


def test_a_new_report_removes_the_last_ones_files_and_no_others(cli, tmp_path):
    out = tmp_path / "out"
    cli("report", saved(tmp_path / "a", record([1])), "--out", out)
    (out / "tables" / "mine.tex").write_text("")
    cli("report", saved(tmp_path / "b", record([1], split="val")), "--out", out)
    assert {path.name for path in out.glob("tables/*.tex")} == {"mine.tex", "toy-val.tex"}


def test_the_best_score_is_bold_and_a_caveat_is_in_every_rendering():
    place = {"caveats": ["This favours b."]}
    rows = [
        record(IMAGES, "a", number=1, place=place),
        record(IMAGES + 2, "b", number=2, place=place),
        record(IMAGES - 0.01, "c", number=3, place=place),
        record(IMAGES + 9, "d", number=4, place=place, oracle="plans"),
    ]
    (table,), best = tables_of(rows), f"{IMAGES.mean() + 2:.1f}"
    html = page([table], {})
    assert re.findall(r"\\textbf{(.*?)}", latex(table)) == re.findall("<b>(.*?)</b>", html) == [best]
    assert f"| **{best}** |" in markdown(table)
    assert f"b is highest in CIDEr-D, with {best}. Its lead of 2.0 over a is resolved (95% interval" in html
    renderings = [html, figure(table).decode(), *(write(table) for write in FORMATS.values())]
    assert all("This favours b." in text for text in renderings)
    assert "-0.0" not in markdown(table)
    assert figure(tables_of(rows[:1])[0]) is None  # it has no difference to draw
