"""Tables of text cells, with notes below them, as plain text, Markdown and LaTeX."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

Mark = Literal["best", "second"]

MARKDOWN_ESCAPES = str.maketrans({sign: "\\" + sign for sign in r"\`*_[]<>|&~$#"})
LATEX_WORDS = {"\\": "backslash", "~": "asciitilde", "^": "asciicircum", "<": "less", ">": "greater", "|": "bar"}
LATEX_ESCAPES = str.maketrans(
    {sign: "\\" + sign for sign in "&%$#_{}"}
    | {sign: rf"\text{word}{{}}" for sign, word in LATEX_WORDS.items()}
    | {sign: f"{{{sign}}}" for sign in "[]*`"}  # or the end of the row before takes them for its own arguments
    | {"±": r"$\pm$", "→": r"$\rightarrow$"}
)
NOT_IN_LATEX_FONTS = re.compile(r"[^ -~À-ÏÑ-ÖØ-Ýß-ïñ-öø-ýÿ±→]")
# Only a class defines \section, so the file is a document of its own, and also fits into one.
LATEX_OPENING = r"""%% sameview report: compile it, or \input it into a document that uses booktabs.
\ifdefined\section\else
\documentclass{article}\usepackage{booktabs}\usepackage[paperwidth=%dmm,paperheight=%dmm,margin=20mm]{geometry}
\pagestyle{empty}\setlength\parindent{0pt}\def\sameviewend{\end{document}}\begin{document}
\fi"""
LATEX_CLOSING = r"\csname sameviewend\endcsname"
A4_MM, CHARACTER_MM, LINE_MM, MARGINS_MM = (210, 297), 2.2, 5, 60


@dataclass(frozen=True)
class Grid:
    header: Sequence[str]
    body: Sequence[Sequence[str]]
    text_columns: int  # the first few, which are set to the left
    caption: str = ""
    number: int = 0
    marks: Mapping[tuple[int, int], Mark] = field(default_factory=dict)  # by row of the body, and column
    rules: Sequence[int] = ()  # the rows that start a new block

    @property
    def title(self) -> str:
        return f"Table {self.number}. {self.caption}"

    def cells(self, escape: Callable[[str], str], styles: Mapping[Mark, str]) -> list[list[str]]:
        """The header and then the body, with each marked cell put into its style's %s."""
        lines = [[escape(one_line(cell)) for cell in line] for line in (self.header, *self.body)]
        for (row, column), mark in self.marks.items():
            lines[row + 1][column] = styles.get(mark, "%s") % lines[row + 1][column]
        return lines


def one_line(text: str) -> str:
    """A line break or another control character in a name would break a table's row."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", " ", text)


def _aligned(grid: Grid) -> list[str]:
    lines = grid.cells(str, {"best": "*%s"})
    widths = [max(map(len, column)) for column in zip(*lines)]

    def padded(column: int, cell: str) -> str:
        return cell.ljust(widths[column]) if column < grid.text_columns else cell.rjust(widths[column])

    return ["  ".join(padded(column, cell) for column, cell in enumerate(line)).rstrip() for line in lines]


def plain(grids: Sequence[Grid], notes: Sequence[str]) -> str:
    lines = []
    for grid in grids:
        lines += [grid.title, ""] if grid.caption else []
        lines += [*_aligned(grid), ""]
    legend = ["* marks the best of a row."] if any(grid.marks for grid in grids) else []
    return "\n".join([*lines, *legend, *map(one_line, notes), ""])


def markdown(grids: Sequence[Grid], notes: Sequence[str]) -> str:
    def escape(text: str) -> str:
        return one_line(text).translate(MARKDOWN_ESCAPES)

    lines = []
    for grid in grids:
        header, *body = grid.cells(escape, {"best": "**%s**", "second": "<u>%s</u>"})
        rule = ["---" if column < grid.text_columns else "--:" for column in range(len(header))]
        lines += [escape(grid.title), ""] if grid.caption else []
        lines += [*(f"| {' | '.join(line)} |" for line in (header, rule, *body)), ""]
    return "\n".join([*lines, *(f"- {escape(note)}" for note in notes), ""])


def _latex_text(text: str) -> str:
    """A character that would stop pdflatex is shown by its code point."""
    return NOT_IN_LATEX_FONTS.sub(lambda sign: f"[U+{ord(sign[0]):04X}]", one_line(text)).translate(LATEX_ESCAPES)


def _latex_table(grid: Grid) -> list[str]:
    header, *body = grid.cells(_latex_text, {"best": r"\textbf{%s}", "second": r"\underline{%s}"})
    alignments = ("l" * grid.text_columns).ljust(len(header), "r")
    lines = [rf"\begin{{tabular}}{{{alignments}}}", r"\toprule", " & ".join(header) + r" \\"]
    for row, cells in enumerate(body):
        lines += [r"\midrule"] if row == 0 or row in grid.rules else []
        lines.append(" & ".join(cells) + r" \\")
    lines += [r"\bottomrule", r"\end{tabular}"]
    if not grid.caption:
        return lines
    caption = rf"\caption{{{_latex_text(grid.caption)}}}\smallskip"
    return [r"\begin{table}[!ht]", r"\centering", caption, *lines, r"\end{table}"]


def latex(grids: Sequence[Grid], notes: Sequence[str]) -> str:
    """On its own, it gets a page that is large enough for its tables."""
    width = CHARACTER_MM * max(len(line) for grid in grids for line in _aligned(grid)) + MARGINS_MM
    height = LINE_MM * max(len(grid.body) for grid in grids) + MARGINS_MM
    opening = LATEX_OPENING % (max(width, A4_MM[0]), max(height, A4_MM[1]))
    tables = [line for grid in grids for line in _latex_table(grid)]
    below = [r"\begin{flushleft}", *map(_latex_text, notes), r"\end{flushleft}"]  # long names cannot be justified
    return "\n".join([opening, *tables, "", *below, LATEX_CLOSING, ""])


WRITERS = {"table": plain, "markdown": markdown, "latex": latex}
