"""The races as an SVG bar chart: one panel a workload, each on its own linear scale."""

from html import escape

from .contenders import CONTENDERS
from .results import Results
from .rows import Race
from .tables import number

_WIDTH, _LABELS, _BARS, _LINE, _MARGIN = 760, 140, 520, 20, 16
_COLOURS = {"ours": "#c2410c", "python": "#64748b", "node": "#94a3b8", "floor": "#cbd5e1"}


def svg(results: Results) -> str:
    y = _MARGIN + _LINE
    shapes = [_text(_MARGIN, y, "CPU seconds (less is better)", 'font-size="17" font-weight="bold"')]
    for row in results.rows:
        cpu = results.medians(row.name, "cpu")
        if not isinstance(row, Race) or row.name == "import" or not cpu:
            continue
        y += _LINE * 2
        shapes.append(_text(_MARGIN, y, f"{row.name}: {row.description}", 'font-weight="bold"'))
        for name, seconds in sorted(cpu.items(), key=lambda entry: entry[1]):
            y += _LINE
            width = max(round(_BARS * seconds / max(cpu.values())), 1)
            colour = _COLOURS[CONTENDERS[name].kind]
            shapes += [
                _text(_LABELS - 8, y, name, 'text-anchor="end"'),
                f'<rect x="{_LABELS}" y="{y - 12}" width="{width}" height="15" fill="{colour}"/>',
                _text(_LABELS + width + 6, y, number(seconds)),
            ]
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{y + _MARGIN}"'
            ' font-family="sans-serif" font-size="13" fill="#0f172a">',
            '<rect width="100%" height="100%" fill="white"/>',
            *shapes,
            "</svg>\n",
        ]
    )


def _text(x: int, y: int, text: str, style: str = "") -> str:
    return f'<text x="{x}" y="{y}" {style}>{escape(text)}</text>'
