"""The README and the docs agree with the product."""

import re
import shlex
import tomllib
from pathlib import Path

import pytest
from typer.main import get_command

from captionplan.cli.app import app

ROOT = Path(__file__).parents[1]
SOURCE = ROOT / "src" / "captionplan"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "data/README.md", *sorted(ROOT.glob("docs/*.md"))]


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(page, language):
    return re.findall(rf"(?ms)^ *```{language}\n(.*?)^ *```", page.read_text(encoding="utf-8"))


def commands(text):
    """Each `captionplan` command's arguments. A synopsis, with its brackets, is not one."""
    lines = re.findall(r"(?m)^ *captionplan (.*)", text.replace("\\\n", " "))
    return [shlex.split(line, comments=True) for line in lines if not re.search(r"\[|\bRUN\b", line)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_commands_parse_and_links_lead_somewhere(page):
    for name, *arguments in commands("\n".join(blocks(page, "sh"))):
        get_command(app).commands[name].make_context(name, arguments)
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text(encoding="utf-8"))
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]


def test_the_reference_lists_every_command():
    listed = re.findall(r"`(\w+)`", read("docs/reference-commands.md").partition("\n## ")[0])
    assert set(get_command(app).commands) <= set(listed)


def test_the_readme_leads_to_every_page():
    assert [page for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in read("README.md")] == []


def test_the_pages_that_the_code_cites_exist():
    cited = {page for path in SOURCE.rglob("*.py") for page in re.findall(r"docs/[\w-]+\.md", read(path))}
    assert "docs/hsplan.md" in cited
    assert {page for page in cited if not (ROOT / page).exists()} == set()


def test_the_map_has_the_layers_that_are_enforced():
    contracts = tomllib.loads(read("pyproject.toml"))["tool"]["importlinter"]["contracts"]
    table = read("docs/code.md").partition("| package | job |")[2].partition("\n\n")[0]
    rows = re.findall(r"(?m)^\| (.*?) \|", table)
    assert [" | ".join(re.findall(r"\w+", row)) for row in rows] == contracts[0]["layers"]


def test_the_worked_examples_scene_is_the_one_that_synth_makes(cli, finished_run, tmp_path, monkeypatch):
    """A model's own plans and captions vary with the CPU, so only the scene's lines are compared."""
    monkeypatch.chdir(tmp_path)
    page = read("docs/hsplan.md")
    shown = {name: arguments for name, *arguments in commands(page)}
    assert cli("synth", *shown["synth"]).status == 0
    oracle_plan = cli("inspect", *shown["inspect"]).out.splitlines()[-3:]
    listing = cli(
        "caption", "--run", finished_run, "--data", "data/synth", "--image", oracle_plan[0], "--regions"
    )
    regions = listing.out.splitlines()[:-2]
    assert len(regions) == 7
    assert "\n".join(regions) in page
    assert "\n".join(oracle_plan) in page
