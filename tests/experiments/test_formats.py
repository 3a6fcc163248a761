"""Names and captions stay text."""

import csv
import html
import re
import shutil
import subprocess
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from captionplan.pages.report import report
from tests.records import record, saved

NAMES = [
    "=1+1",
    "[a] 50% & $x_1^2$ #{b} ~ \\input{c} -- *d*",
    "<script>document.title='run'</script>",
    'a | b, "c"; `d` &amp;',
    "café\nau lait",
]
ON_ONE_LINE = [" ".join(name.split()) for name in NAMES]


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    folder, place = tmp_path_factory.mktemp("report"), {"title": NAMES[2], "about": NAMES[1]}
    records = [record([i, 2 * i], name, number=i, place=place) for i, name in enumerate(NAMES)]
    report([saved(folder / "records", *records)], folder / "out")
    return folder / "out"


def test_in_a_spreadsheet(out):
    with (out / "tables" / "toy.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert [row["model"] for row in rows] == ["'=1+1", *ON_ONE_LINE[1:]]
    assert [float(row["CIDEr-D"]) for row in rows] == [0, 1.5, 3, 4.5, 6]


def test_in_markdown(out):
    rendered = MarkdownIt().enable("table").render((out / "tables" / "toy.md").read_text(encoding="utf-8"))
    assert [html.unescape(cell) for cell in re.findall(r"<td>([^<]*)</td>", rendered)] == ON_ONE_LINE


def test_in_the_figure(out):
    text = " ".join(ElementTree.parse(out / "figures" / "toy.svg").getroot().itertext())
    assert ON_ONE_LINE[1] in " ".join(text.split())


def test_the_page_needs_no_other_file(out):
    page = (out / "report.html").read_text(encoding="utf-8")
    assert "<script" not in page
    assert {link[:5] for link in re.findall(r'(?:src|href)="([^"]*)', page)} == {"#toy", "data:"}


def test_in_a_browser(out, visit):
    page = visit(out / "report.html")
    assert page.title() == "captionplan report"
    assert page.locator("tbody th").all_text_contents() == NAMES


def test_latexs_special_characters_are_escaped(out):
    escaped = (
        r"{[}a{]} 50\% \& \$x\_1\textasciicircum{}2\$ \#\{b\} \textasciitilde{} \textbackslash{}input\{c\}"
    )
    assert escaped in (out / "tables" / "toy.tex").read_text(encoding="utf-8")


@pytest.mark.skipif(not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs LaTeX")
def test_the_latex_compiles(out, tmp_path):
    shutil.copy(out / "tables" / "toy.tex", tmp_path)
    source = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}\input{toy}\end{document}"
    (tmp_path / "paper.tex").write_text(source)
    subprocess.run(
        ["pdflatex", "-halt-on-error", "-interaction=batchmode", "paper"], cwd=tmp_path, check=True
    )
    text = subprocess.check_output(["pdftotext", "-layout", tmp_path / "paper.pdf", "-"], text=True)
    assert all(part in text for part in ("[a] 50% &", r"\input{c}", "<script>", "=1+1"))
