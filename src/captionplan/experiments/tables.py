"""Records sorted into tables, and a table as Markdown, LaTeX and CSV."""

import csv
import io
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from captionplan.experiments.record import Quoted, Record, TablePosition
from captionplan.experiments.rows import COMPARED, Row, Spread, rows_of
from captionplan.metrics.bootstrap import LEVEL, Difference
from captionplan.metrics.match import SCALE, Match
from captionplan.runtime.storage import fingerprint, slug
from captionplan.text.files import as_text_cell

# Records sorted into tables, as numbers and as the text that every format shows.

Value = str | float | None

SCORES = ("BLEU-1", "BLEU-4", "METEOR", "ROUGE-L", "CIDEr-D", "SPICE", "CHAIR-s", "CHAIR-i", "Match")
LEFT_OUT = ("BLEU-2", "BLEU-3")
DIVERSITY = {
    "novel %": ("novel", 100),
    "unique %": ("unique", 100),
    "vocabulary usage %": ("vocabulary_usage", 100),
    "dataset distance": ("dataset_distance", 1),
    "image distance": ("image_distance", 1),
    "captions an image": ("captions_an_image", 1),
    "best CIDEr-D (oracle)": ("oracle_best_cider", 1),
}
OBEDIENCE = {"mentioned %": ("mentioned", 100), "in order %": ("in_order", 100)}
HELD_OUT = {"held-out word named %": ("named", 100), "named wrongly %": ("wrongly", 100)}
UNRESOLVED, FAVOURED = "†", "‡"
UNPLACED = TablePosition(study="records", title="Records", row="", number=0)


@dataclass(frozen=True)
class Column:
    heading: str
    shown: list[str]
    values: dict[str, list[Value]]  # for a spreadsheet, where a mean and its spread are two columns
    best: frozenset[int] = frozenset()  # the rows to set in bold


@dataclass(frozen=True)
class Table:
    name: str  # of its files
    title: str
    setting: str  # the data, or the paper that it is quoted from
    columns: list[Column]
    notes: list[str] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)  # none where it is quoted
    placing: TablePosition = UNPLACED

    @property
    def quoted(self) -> bool:
        return not self.rows

    @property
    def scores(self) -> list[str]:
        """The scores that have a column."""
        return [name for name in _score_names(self.rows) if name in self.header]

    @property
    def lower_is_better(self) -> list[str]:
        return _lower_is_better(self.rows, self.scores)

    @property
    def header(self) -> list[str]:
        return [column.heading for column in self.columns]

    @property
    def cells(self) -> list[tuple[str, ...]]:
        return list(zip(*(column.shown for column in self.columns), strict=True))

    @property
    def values(self) -> dict[str, list[Value]]:
        found = {key: values for column in self.columns for key, values in column.values.items()}
        about = {"setting": self.setting, "caveats": " ".join(self.placing.caveats)}
        return found | {key: [text] * len(self.cells) for key, text in about.items() if text}

    @property
    def marked(self) -> list[list[tuple[str, bool]]]:
        """`cells`, each with whether it is its column's best."""
        return [
            [(column.shown[row], row in column.best) for column in self.columns]
            for row in range(len(self.cells))
        ]


def tables_of(records: Sequence[Record], reference: str | None = None) -> list[Table]:
    """A table holds one split of one dataset, however a study's rows made it. Quoted ones come last."""
    groups: dict[tuple[str, ...], list[Record]] = defaultdict(list)
    images = {
        (r.dataset["fingerprint"], r.split): list(dict.fromkeys(str(e.get("image_id")) for e in r.captions))
        for r in records
        if r.captions
    }
    for record in sorted(
        records, key=lambda r: ((r.placing or UNPLACED).study, (r.placing or UNPLACED).number)
    ):
        placing = record.placing or UNPLACED
        data = record.dataset["fingerprint"]
        if record.placing:
            data = fingerprint([record.dataset["name"], images.get((data, record.split), record.images)])
        groups[placing.study, placing.table, data, record.split].append(record)
    tables = [_measured(rows_of(own, reference)) for own in groups.values()]
    quoted = {(t.placing.study, q.source): _quoted(t.placing, q) for t in tables for q in t.placing.quoted}
    return list(_uniquely_named([*tables, *quoted.values()]))


def _measured(rows: list[Row]) -> Table:
    first = rows[0].records[0]
    placing = first.placing or UNPLACED
    columns = [_plain("model", [row.label for row in rows], "")]
    if placing.x is not None:
        columns.append(_plain(placing.x_label, [row.x for row in rows], "g"))
    if seeded := any(len(row.records) > 1 for row in rows):
        columns.append(_plain("seeds", [sum(len(r.models) for r in row.records) for row in rows], "d"))
    if placing.show == "diversity":
        measures = [*_measures(rows, "diversity", DIVERSITY), *_scores(rows, [COMPARED])]
    else:
        measures = [*_measures(rows, "obedience", OBEDIENCE), *_scores(rows, _score_names(rows))]
        measures += _measures(rows, "held_out", HELD_OUT)
    columns += [column for column in measures if any(column.shown)]
    notes = [
        placing.about,
        *placing.caveats,
        "Each figure is the mean ± the standard deviation over seeds." if seeded else "One seed.",
    ]
    if placing.show == "scores":
        names = [column.heading for column in columns if column.heading in _score_names(rows)]
        notes += _notes_on_scores(rows, names)
        compared = [
            name for name in dict.fromkeys([COMPARED, *names]) if any(name in row.differences for row in rows)
        ]
        columns += [_differences(rows, name) for name in compared]
        if compared:
            which = f"The difference in {COMPARED}" if compared == [COMPARED] else "Each difference"
            if compared[1:] and COMPARED in compared:
                notes.append(f"The first difference is in {COMPARED}.")
            notes.append(
                f"{which} has a {LEVEL:.0%} paired bootstrap interval over images"
                f"{', widened for the seeds' * seeded}, and {UNRESOLVED} marks one that is not resolved."
            )
        if devices := sorted({cost["device"] for row in rows for cost in row.costs}):
            columns.append(_plain("parameters (M)", [row.millions_of_parameters for row in rows], ".1f"))
            columns.append(_plain("training (min)", [row.device_minutes for row in rows], ".1f"))
            notes.append(f"Training is in device-minutes for one seed, on: {'; '.join(devices)}.")
    if odd := [
        row.name
        for row in rows
        if any(r.dataset["fingerprint"] != first.dataset["fingerprint"] for r in row.records)
    ]:
        notes.append(
            "These rows have the same images from another making of the dataset, as with features at another "
            f"precision: {'; '.join(dict.fromkeys(odd))}."
        )
    if outside := list(dict.fromkeys(row.name for row in rows if row.records[0].is_outside)):
        notes.append(f"From a results file, whose training is not known here: {'; '.join(outside)}.")
    if any(column.best for column in columns):
        notes.append("Bold marks the best score that is not an oracle's.")
    if len(rows) < placing.rows:
        notes.append(f"Only {len(rows)} of the study's {placing.rows} rows for this table are here.")
    if any(row.records[0].oracle for row in rows):
        notes.append(
            "Oracle rows are given something from the references, so they are not the model's own scores."
        )
    dataset = f"{first.dataset['name']} ({first.dataset['fingerprint'][:6]})"
    split = f"{'made-up ' * first.made_up_split}{first.split} split"
    return Table(
        name=slug(" ".join(filter(None, [placing.study, placing.table, first.split.replace("test", "")]))),
        title=", ".join(filter(None, [placing.title, placing.table])),
        setting=f"{dataset}, {split}, {first.images} images",
        columns=columns,
        notes=list(filter(None, notes)),
        rows=rows,
        placing=placing,
    )


def _score_names(rows: list[Row]) -> list[str]:
    """The built-in scores, and then any of a user's own metrics."""
    found = [name for row in rows for record in row.records for name in record.scores]
    return [name for name in dict.fromkeys([*SCORES, *found]) if name not in LEFT_OUT]


def _lower_is_better(rows: list[Row], names: Sequence[str]) -> list[str]:
    lower = {name for row in rows for record in row.records for name in record.lower_is_better}
    return [name for name in names if name in lower]


def _notes_on_scores(rows: list[Row], names: Sequence[str]) -> Iterator[str]:
    if lower := _lower_is_better(rows, names):
        yield f"Lower is better for {' and '.join(lower)}."
    if Match.name in names:
        yield f"Match is {SCALE}."
    for caveat in dict.fromkeys(filter(None, (row.caveat(name) for name in names for row in rows))):
        yield f"{FAVOURED} {caveat}"
    objects = {record.dataset.get("objects") for row in rows for record in row.records}
    if len(objects - {None}) > 1:
        yield "The rows were scored against different files of objects, so those scores are not comparable."


def _scores(rows: list[Row], names: Sequence[str]) -> Iterator[Column]:
    for name in names:
        spreads = [row.spread([record.scores.get(name) for record in row.records]) for row in rows]
        column = _spreads(name, spreads, ".1f")
        caveats: list[Value] = [row.caveat(name) for row in rows]
        if any(caveats):
            pairs = zip(column.shown, caveats, strict=True)
            shown = [f"{cell} {FAVOURED}" if cell and caveat else cell for cell, caveat in pairs]
            column = Column(name, shown, column.values | {f"{name} caveat": caveats})
        yield replace(column, best=_best(rows, spreads, lowest=bool(_lower_is_better(rows, [name]))))


def _best(rows: list[Row], spreads: list[Spread | None], lowest: bool) -> frozenset[int]:
    """As shown. In a sweep the rivals are the rows at one point, or the points of a single curve."""
    rivals: dict[float | None, dict[int, float]] = defaultdict(dict)
    one_curve = len({row.name for row in rows}) == 1
    for i, (row, spread) in enumerate(zip(rows, spreads, strict=True)):
        if spread and row.competes:
            rivals[None if one_curve else row.x][i] = round(-spread.mean if lowest else spread.mean, 1)
    return frozenset(
        i for own in rivals.values() for i in own if len(own) > 1 and own[i] == max(own.values())
    )


def _group(record: Record, part: str) -> dict[str, float]:
    return getattr(record, part, None) or record.measures.get(part, {})


def _measures(rows: list[Row], part: str, headings: dict[str, tuple[str, int]]) -> Iterator[Column]:
    for heading, (key, scale) in headings.items():
        found = [[_group(record, part).get(key) for record in row.records] for row in rows]
        spreads = [
            row.spread([value and value * scale for value in own])
            for row, own in zip(rows, found, strict=True)
        ]
        yield _spreads(heading, spreads, ".2f" if key.endswith("distance") else ".1f")


def _plain(heading: str, values: Sequence[Value], form: str) -> Column:
    return Column(
        heading, ["" if value is None else format(value, form) for value in values], {heading: list(values)}
    )


def _spreads(heading: str, spreads: list[Spread | None], form: str) -> Column:
    def shown(spread: Spread) -> str:
        return " ± ".join(format(part, form) for part in (spread.mean, spread.deviation) if part is not None)

    values: dict[str, list[Value]] = {heading: [spread.mean if spread else None for spread in spreads]}
    if any(spread and spread.deviation is not None for spread in spreads):
        values[f"{heading} sd"] = [spread.deviation if spread else None for spread in spreads]
    return Column(heading, [shown(spread) if spread else "" for spread in spreads], values)


def _differences(rows: list[Row], score: str) -> Column:
    def shown(row: Row) -> str:
        if (found := row.differences.get(score)) is None:
            return "reference" * row.reference
        text = f"{found.mean:+z.1f} ({found.low:+z.1f}, {found.high:+z.1f})"
        return text if found.resolved else f"{text} {UNRESOLVED}"

    def each(part: Callable[[Difference], Value]) -> list[Value]:
        return [part(row.differences[score]) if score in row.differences else None for row in rows]

    prefix = "" if score == COMPARED else f"{score} "
    values: dict[str, list[Value]] = {
        f"{prefix}difference": each(lambda found: found.mean),
        f"{prefix}difference low": each(lambda found: found.low),
        f"{prefix}difference high": each(lambda found: found.high),
        f"{prefix}resolved": each(lambda found: "yes" if found.resolved else "no"),
        "reference": ["yes" if row.reference else None for row in rows],
    }
    return Column(f"{prefix}difference", list(map(shown, rows)), values)


def _quoted(placing: TablePosition, quoted: Quoted) -> Table:
    columns = [_plain("model (quoted)", list(quoted.rows), "")]
    for i, heading in enumerate(quoted.columns):
        columns.append(_plain(heading, [values[i] for values in quoted.rows.values()], ""))
    return Table(
        f"quoted-{placing.study}",
        placing.title,
        f"quoted from {quoted.source}",
        columns,
        ["Not measured here."],
    )


def _uniquely_named(tables: list[Table]) -> Iterator[Table]:
    uses, taken = Counter(table.name for table in tables), Counter[str]()
    for table in tables:
        name = table.name
        if uses[name] > 1 and table.rows:
            first = table.rows[0].records[0]
            name = slug(f"{name} {first.dataset['name']}")
        taken[name] += 1
        yield replace(table, name=name if taken[name] == 1 else f"{name}_{taken[name]}")


# A table as Markdown, LaTeX and CSV. In each, a name stays text.

Cells = list[tuple[str, bool]]  # each with whether it is bold

_LATEX = str.maketrans(
    {character: "\\" + character for character in "#$%&_{}"}
    | {character: f"{{{character}}}" for character in "[]*`"}  # which would join the `\\` before, or a `!`
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        UNRESOLVED: r"$\dagger$",
        FAVOURED: r"$\ddagger$",
    }
)


def _heading(table: Table) -> Cells:
    return [(text, False) for text in table.header]


def _one_line(text: str) -> str:
    return re.sub(r"[\s\x00-\x1f\x7f]+", " ", text).strip()


def as_markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$#])", r"\\\1", _one_line(text))


def markdown(table: Table) -> str:
    escaped = as_markdown_text

    def line(cells: Cells) -> str:
        return f"| {' | '.join(f'**{escaped(text)}**' if best else escaped(text) for text, best in cells)} |"

    rule = "|---" + "|--:" * (len(table.header) - 1) + "|"
    lines = [f"**{escaped(table.title)}**: {escaped(table.setting)}", "", line(_heading(table)), rule]
    return "\n".join([*lines, *map(line, table.marked), "", f"*{escaped(' '.join(table.notes))}*", ""])


def latex(table: Table) -> str:
    def escaped(text: str) -> str:
        text = _one_line(text).translate(_LATEX).replace("--", "-{}-").replace("--", "-{}-")
        return re.sub(r"(?<![^\s(])-(?=\d)", "$-$", text)

    def line(cells: Cells) -> str:
        texts = [rf"\textbf{{{escaped(text)}}}" if best else escaped(text) for text, best in cells]
        return f"    {' & '.join(texts)} \\\\"

    caption = " ".join([f"{table.title}: {table.setting}.", *table.notes])
    lines = [
        r"% Needs \usepackage{booktabs,graphicx}.",
        r"\begin{table}",
        rf"  \centering\small\caption{{{escaped(caption)}}}",
        r"  \resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"  \begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}",
        r"    \toprule",
        line(_heading(table)),
        r"    \midrule",
        *map(line, table.marked),
        r"    \bottomrule",
        r"  \end{tabular}}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def spreadsheet(table: Table) -> str:
    def cell(value: Value) -> Value:
        return as_text_cell(_one_line(value)) if isinstance(value, str) else value and round(value, 4)

    rows: list[Iterable[Value]] = [table.values, *zip(*table.values.values(), strict=True)]
    writer = csv.writer(written := io.StringIO(), lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows(map(cell, row) for row in rows)
    return written.getvalue()


FORMATS: dict[str, Callable[[Table], str]] = {"md": markdown, "tex": latex, "csv": spreadsheet}
