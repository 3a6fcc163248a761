import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from captionplan.runtime.settings import flatten
from captionplan.training.recipes import load_recipe

ROOT = Path(__file__).parents[1]


def test_a_wheel_holds_every_source_file_and_recipe(tmp_path):
    for name in ("src", "experiments/recipes", "experiments/studies"):
        shutil.copytree(
            ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("__pycache__", "*.egg-info")
        )
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path)
    source, shipped = tmp_path / "src", tmp_path / "experiments"
    expected = {path.relative_to(source).as_posix() for path in source.rglob("*") if path.is_file()}
    expected |= {f"captionplan/{path.relative_to(shipped)}" for path in shipped.glob("*/*")}

    subprocess.run([sys.executable, "-m", "build", "--wheel", "--no-isolation"], cwd=tmp_path, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("dist/*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if name.startswith("captionplan/")} == expected
        metadata = wheel.read(next(name for name in wheel.namelist() if name.endswith("METADATA"))).decode()
    assert re.search(r"(?m)^License.*: MIT AND .*non-commercial", metadata)


def test_make_stage3_makes_the_data_and_trains_through_joint():
    command = ["make", "--dry-run", "--always-make", "stage3", "ARGS=seed=2"]
    planned = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    assert re.search(
        r"(?s)synth --out data/synth.*--run \"runs/synth-hsplan-tiny\" --through joint seed=2", planned
    )


def test_make_takes_a_real_dataset_from_its_photos_to_a_report():
    command = ["make", "--dry-run", "--always-make", "coco-small"]
    planned = subprocess.check_output([*command, "SOURCE=my coco"], cwd=ROOT, text=True)
    assert re.findall(r"/captionplan (\w+)", planned) == ["extract", "prepare", "study", "study", "report"]
    assert 'extract "my coco/photos" --backbone siglip2' in planned
    assert "SOURCE=DIR" in subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stderr


def test_make_passes_on_the_devices():
    planned = subprocess.check_output(
        ["make", "--dry-run", "stage2", "GPUS=4", "NODES=2"], cwd=ROOT, text=True
    )
    assert "--through captioner --gpus 4 --nodes 2" in planned


def test_make_stage5_trains_compcap():
    planned = subprocess.check_output(["make", "--dry-run", "stage5"], cwd=ROOT, text=True)
    assert (
        '"compcap-tiny" --data "data/synth" --run "runs/synth-compcap-tiny" --through completeness' in planned
    )


def test_the_manual_names_every_recipe_key():
    manual = (ROOT / "docs" / "reference-recipes.md").read_text()
    recipes = [load_recipe(name).whole() for name in ("hsplan-tiny", "compcap-tiny")]
    keys = {key.rpartition(".")[2] for recipe in recipes for key in flatten(recipe)}
    assert {key for key in keys if not re.search(rf"[`.]{key}`", manual)} == set()
