"""The comparison as an SVG: a panel of bars per figure, each on a linear scale from zero."""

from html import escape

from bench.compare import ENGINES, ROWS
from bench.results import Results, number

FIGURES = ["throughput.rate", "chain.rate", "warm.p50", "warm.p99", "parked.p50", "one-step.p50"]
WIDTH, HEIGHT, LABELS, LONGEST = 420, 150, 80, 260
COLOURS = {"rdurable": "#c6302b", "floor": "#c9ced6"}


def _text(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(text)}</text>'


def _panel(label: str, figure: str, values: dict[str, float]) -> str:
    better = "higher" if figure.endswith(".rate") else "lower"
    parts = [
        _text(0, 14, label, 'font-weight="bold"'),
        _text(0, 31, f"{better} is better", 'font-size="11" fill="#59636e"'),
    ]
    for i, (engine, value) in enumerate(values.items()):
        y, length = 42 + 23 * i, LONGEST * value / (max(values.values()) or 1)
        colour = COLOURS.get(engine, "#76839a")
        parts += [
            _text(LABELS - 8, y + 13, ENGINES[engine], 'text-anchor="end"'),
            f'<rect x="{LABELS}" y="{y}" width="{length:.1f}" height="17" fill="{colour}"/>',
            _text(LABELS + length + 6, y + 13, number(value)),
        ]
    return "\n".join(parts)


def draw(results: Results) -> str:
    labels = {row.figure: row.label for row in ROWS}
    panels: list[str] = []
    for figure in FIGURES:
        medians = {engine: results.median(f"{engine}.{figure}") for engine in ENGINES}
        if values := {engine: value for engine, value in medians.items() if value is not None}:
            line, column = divmod(len(panels), 2)
            place = f"translate({20 + column * WIDTH} {16 + line * HEIGHT})"
            panels.append(f'<g transform="{place}">\n{_panel(labels[figure], figure, values)}\n</g>')
    width, height = 2 * WIDTH + 20, (len(panels) + 1) // 2 * HEIGHT + 10
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="13" fill="#1f2328">\n'
        "<title>rdurable beside Restate, DBOS and a bare Redis wake</title>\n"
        '<rect width="100%" height="100%" fill="#fff"/>\n' + "\n".join(panels) + "\n</svg>\n"
    )
