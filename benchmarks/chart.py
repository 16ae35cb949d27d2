"""The headline cases as an SVG of bars. It has no background, and colours that read on a light page and a dark one."""

from xml.sax.saxutils import escape

from .cases import CASES, LOOPBACK, METRICS
from .peers import FLOOR, PEERS, US
from .report import number
from .results import Figure, Results

PANELS = [
    ("lock", "rate"),
    ("lock-async", "rate"),
    ("contended", "rate"),
    ("contended", "worst_wait_ms"),
    ("send", "rate"),
    ("memory", "bytes"),
    ("drain", "rate"),
    ("lateness", "p99_late_ms"),
]
INK, OURS, THEIRS = "#768390", "#2f81f7", "#8c959f"
WIDTH, LABEL, BAR, ROW, HEADING, GAP = 460, 160, 200, 19, 42, 20


def render(results: Results) -> str:
    panels = [(case, metric, bars) for case, metric in PANELS if (bars := _bars(results, case, metric))]
    shapes, top = [], 8
    for first in range(0, len(panels), 2):
        pair = panels[first : first + 2]
        for column, panel in enumerate(pair):
            shapes.append(f'<g transform="translate({8 + column * WIDTH} {top})">\n{_panel(*panel)}\n</g>')
        top += HEADING + ROW * max(len(bars) for *_, bars in pair) + GAP
    shapes.append(_text(8, top + 4, "Medians on loopback. Lines span the rounds. Faint bars are tuned peers."))
    width, height = 2 * WIDTH + 8, top + 16
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
        f' role="img" font-family="system-ui, sans-serif" font-size="12" fill="{INK}">'
    )
    return "\n".join([opening, "<title>latchwork beside its peers</title>", *shapes, "</svg>\n"])


def _bars(results: Results, case: str, metric: str) -> list[Figure]:
    figures = filter(
        None, (results.figure(LOOPBACK, case, peer, metric) for peer in CASES[case].peers if peer != FLOOR)
    )
    return sorted(figures, key=lambda figure: figure.median, reverse=METRICS[metric].more_is_better)


def _panel(case: str, name: str, bars: list[Figure]) -> str:
    metric, scale = METRICS[name], BAR / max(bar.high for bar in bars)
    shapes = [
        _text(0, 14, CASES[case].title.replace("`", ""), 'font-size="14" font-weight="bold"'),
        _text(0, 31, f"{metric.label}; {'more' if metric.more_is_better else 'less'} is better"),
    ]
    for row, bar in enumerate(bars):
        y, style = HEADING + row * ROW, f'fill="{OURS}" font-weight="bold"' if bar.peer == US else ""
        low, length, high = (round(max(value * scale, 1), 1) for value in (bar.low, bar.median, bar.high))
        fill = f'fill="{OURS if bar.peer == US else THEIRS}" fill-opacity="{0.4 if PEERS[bar.peer].tuned else 0.85}"'
        shapes += [
            _text(LABEL - 8, y + 11, bar.peer, f'text-anchor="end" {style}'),
            f'<rect x="{LABEL}" y="{y}" width="{length}" height="13" rx="2" {fill}/>',
            f'<path d="M{LABEL + low} {y + 6.5}H{LABEL + high}" stroke="{INK}" stroke-width="1.5"/>',
            _text(LABEL + high + 6, y + 11, number(bar.median) + metric.unit, style),
        ]
    return "\n".join(shapes)


def _text(x: float, y: float, content: str, attributes: str = "") -> str:
    return f'<text x="{x:g}" y="{y:g}" {attributes}>{escape(content)}</text>'
