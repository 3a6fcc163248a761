"""The README and the docs agree with the product."""

import re
import shlex
from pathlib import Path

import pytest
from typer.main import get_command

from captionplan.cli.app import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "data" / "README.md", *sorted(ROOT.glob("docs/*.md"))]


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
