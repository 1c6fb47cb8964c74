"""Writes the tables as booktabs, in a file that compiles alone and can be `\\input`."""

import re
from collections.abc import Iterable

from pylatexenc import latexencode

from gcm_ray.report.rows import NOTE
from gcm_ray.report.tables.layout import Cell, Table

# Latin and Greek letters and some marks. pylatexenc's other macros need more packages.
_RANGES = range(0x20, 0x180), range(0x391, 0x3CA), range(0x2013, 0x2027), [0x20AC, 0x2212]
_SAFE = set().union(*_RANGES) - {*map(ord, "«»ÐÞðþĄąĐđĘęĮįŉŊŋŲų\u201a„‖")}
_MACROS = {c: macro for c, macro in latexencode.get_builtin_uni2latex_dict().items() if c in _SAFE}
_MACROS |= {ord(c): f"{{{c}}}" for c in "[]*"} | {ord("|"): r"\textbar"}  # After \\, [ and * count.
_text = latexencode.UnicodeToLatexEncoder(
    conversion_rules=[latexencode.UnicodeToLatexConversionRule(latexencode.RULE_DICT, _MACROS)],
    unknown_char_policy=lambda character: f"{{[}}U+{ord(character):04X}{{]}}",
    unknown_char_warning=False,
).unicode_to_latex
# LaTeX makes \@nodocument harmless at \begin{document}.
_OPENING = r"""% Compiles alone. To \input it, load booktabs and graphicx.
\def\tablesend{}
\expandafter\ifx\csname @nodocument\endcsname\relax\else
\def\tablesend{\end{document}}
\documentclass{article}\usepackage{booktabs,graphicx}
\fi
\ifx\tablesend\empty\else\def\tablesbegin{\begin{document}}\expandafter\tablesbegin\fi"""


def _line(cells: Iterable[Cell]) -> str:
    # A name's "--" or "``" would otherwise become a ligature.
    texts = ((re.sub(r"(?<=[-`'!?])(?=[-`'])", "{}", _text(text)), bold) for text, bold in cells)
    return " & ".join(rf"\textbf{{{text}}}" if bold else text for text, bold in texts) + r" \\"


def latex(tables: list[Table]) -> str:
    lines = [_OPENING]
    for table in tables:
        columns = "".join("r" if table.is_figure(c) else "l" for c in range(len(table.header)))
        lines += [
            r"\begin{table*}",
            r"\centering",
            rf"\caption{{{_text(f'{table.title}. {NOTE} {table.note}'.strip())}}}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{columns}}}",
            r"\toprule",
            _line(map(Cell, table.header)),
            r"\midrule",
            *map(_line, table.lines),
            *([r"\midrule", *map(_line, table.quoted)] if table.quoted else []),
            r"\bottomrule",
            r"\end{tabular}}",
            r"\end{table*}",
        ]
    return "\n".join([*lines, r"\tablesend"]) + "\n"
