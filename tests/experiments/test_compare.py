import csv
import json
import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

from captionplan.experiments.compare import compare
from captionplan.experiments.score import score_files
from captionplan.metrics.bootstrap import contrasts
from captionplan.metrics.metric import Score, ScoredImage
from captionplan.metrics.overlap import Bleu

TRUTHS = {i: [f"a dog number {i} runs on the grass", f"the dog {i} is outside"] for i in range(40)}
WEAK = {i: "a dog runs" if i % 2 else "a cat sits on the grass" for i in TRUTHS}
STRONG = {i: f"a dog number {i} runs" + " on the sand" * (i % 3 == 0) for i in TRUTHS}


@pytest.fixture
def files(tmp_path):
    def save(name, content):
        (tmp_path / name).write_text(json.dumps(content))
        return tmp_path / name

    few = dict(list(STRONG.items())[:35])
    return [save(f"{i}.json", each) for i, each in enumerate((TRUTHS, WEAK, STRONG, few))]


def contrast(first, second):
    return contrasts([{"x": Score.mean(first)}, {"x": Score.mean(second)}], len(first))[1]["x"]


def test_the_interval_is_scipys_and_the_p_value_is_near_a_t_tests():
    rng = np.random.default_rng(1)
    first = rng.gamma(2, 0.5, 400)
    second = first + rng.normal(0.02, 0.3, 400)
    theirs = stats.bootstrap((100 * (second - first),), np.mean, method="percentile", rng=rng)
    found = contrast(first, second)
    assert (found.low, found.high) == pytest.approx(tuple(theirs.confidence_interval), abs=0.3)
    assert found.p == pytest.approx(stats.ttest_rel(first, second).pvalue, abs=0.04)


def test_the_interval_covers_the_truth_about_95_times_in_100():
    rng, covered = np.random.default_rng(2), 0
    for _ in range(300):
        hardness = rng.gamma(2, 0.5, 100)
        found = contrast(hardness + rng.gamma(2, 0.2, 100), hardness + rng.gamma(2, 0.25, 100))
        covered += found.low < 10 < found.high
    assert 0.91 < covered / 300 < 0.98


def test_a_draw_of_images_gets_the_bleu_of_those_images():
    drawn = [0, 0, 3, 4, 4, 4, 7]
    images = [ScoredImage(i, own) for i, own in TRUTHS.items()]
    whole = Bleu()(list(STRONG.values()), images)["BLEU-4"]
    part = Bleu()([STRONG[i] for i in drawn], [images[i] for i in drawn])["BLEU-4"]
    assert whole.of_draws(np.bincount(drawn, minlength=40)[None]) == pytest.approx([part.value])
    assert part.value != pytest.approx(whole.value)


def test_each_system_gets_scores_scores_and_its_difference_from_the_first(cli, files):
    references, weak, strong, _ = files
    first, second, same = json.loads(
        cli("compare", weak, strong, weak, "--references", references, "--json").out
    )["systems"]
    assert (first["scores"], first["differences"]) == (score_files(references, weak).scores, {})
    for name, value in score_files(references, strong).scores.items():
        found = second["differences"][name]
        assert found["difference"] == pytest.approx(value - first["scores"][name])
        assert found["low"] < found["difference"] < found["high"]
        assert same["differences"][name] == {"difference": 0, "low": 0, "high": 0, "p": 1}
    assert second["differences"]["CIDEr-D"]["p"] < 0.01
    assert "p = 0.001" in cli("compare", weak, strong, "--references", references).out


def test_only_the_images_that_all_have_are_compared(files, capsys):
    references, weak, _, few = files
    found = compare(references, [weak, few])
    assert (found.images, found.systems[1].scores) == (35, score_files(references, few).scores)
    assert "left out 5 images" in capsys.readouterr().err


def test_it_needs_no_torch(files):
    code = "import sys, atexit, os; atexit.register(lambda: os._exit(7 + ('torch' in sys.modules)));"
    code += "from captionplan.cli.app import main; main()"
    command = [sys.executable, "-uc", code, "compare", *files[1:3], "--references", files[0]]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, "CIDEr-D" in done.stdout) == (7, True)


def test_score_points_to_compare_for_two_results(cli, files):
    shown = cli("score", "--references", files[0], "--results", files[1], "--results", files[2])
    assert (shown.status, "captionplan compare" in shown.err) == (2, True)


def test_each_images_scores_average_to_the_whole_and_a_caption_stays_text(files, tmp_path):
    files[1].write_text(json.dumps(WEAK | {0: "=1+1 dog"}))
    scored = score_files(files[0], files[1], per_image=tmp_path / "each.csv")
    rows = list(csv.DictReader((tmp_path / "each.csv").read_text().splitlines()))
    assert np.mean([float(row["CIDEr-D"]) for row in rows]) == pytest.approx(
        scored.scores["CIDEr-D"], abs=0.01
    )
    assert (rows[0]["image_id"], rows[0]["caption"]) == ("0", "'=1+1 dog")
