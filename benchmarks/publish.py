"""The few tables that users need, written between their markers in the README and on the performance page."""

import re
from collections.abc import Iterator
from pathlib import Path

from .cases import CASES, COMPARISONS, LOOPBACK, METRICS, SETTINGS
from .markdown import amount, machines, table, times
from .peers import PEERS, RIVALS, US
from .results import Comparison, Measured, Results

DEFAULT_LOCK = ("redis-py",)
HEADLINES = [
    ("lock", "rate", DEFAULT_LOCK),
    ("lock-async", "rate", DEFAULT_LOCK),
    ("contended", "worst_wait_ms", DEFAULT_LOCK),
    ("send", "rate", RIVALS),
    ("send-delayed", "rate", RIVALS),
    ("send-many", "rate", RIVALS),
    ("drain", "rate", RIVALS),
    ("drain-wide", "rate", RIVALS),
    ("lateness", "p50_late_ms", RIVALS),
    ("memory", "bytes", RIVALS),
]
SIZED = ["lock", "lock-async", "limiter", "send", "send-many", "drain", "drain-retained", "drain-ordered"]
SERVER_CPU = "server_cpu_us"
SERVER_COSTS = {"server_us", SERVER_CPU}  # the page gives only the second, which includes the first


class CannotPublish(Exception):
    pass


def publish(results: Results, root: Path) -> None:
    """Writes both files, or neither."""
    if lacking := [f"{case} --on {setting}" for setting, case, one in _all(results) if not _whole(setting, case, one)]:
        raise CannotPublish(f"these cases failed or lack some peers: {'; '.join(lacking)}")
    headlines = _headlines(results)
    page = {
        "headlines": headlines,
        "defeats": _defeats(results),
        "server-defeats": _server_defeats(results),
        "sizing": _sizing(results),
        "machine": machines(measured for *_, measured in _all(results)),
    }
    files = {root / "README.md": {"headlines": headlines}, root / "docs" / "performance.md": page}
    texts = {path: _filled(path, blocks) for path, blocks in files.items()}
    for path, text in texts.items():
        path.write_text(text)


def _all(results: Results) -> Iterator[tuple[str, str, Measured]]:
    for setting in SETTINGS:
        for name, case in COMPARISONS.items():
            if setting in case.settings:
                yield setting, name, results.get(setting, name)


def _whole(setting: str, case: str, measured: Measured) -> bool:
    return set(measured.peers) >= set(CASES[case].sides(setting)) and not measured.failures


def _filled(path: Path, blocks: dict[str, str]) -> str:
    text = path.read_text()
    for name, content in blocks.items():
        opening, closing = f"<!-- {name} -->", f"<!-- /{name} -->"
        if not (block := re.search(f"{opening}.*?{closing}", text, re.DOTALL)):
            raise CannotPublish(f"{path} lacks the lines {opening} and {closing}")
        text = text.replace(block[0], f"{opening}\n\n{content}\n\n{closing}")
    return text


def _headlines(results: Results) -> str:
    rows = (
        _row(_work(case, metric), metric, results.get(LOOPBACK, case).against(peers, metric))
        for case, metric, peers in HEADLINES
    )
    return table(["Work", "latchwork", "Compared with", "Ratio"], rows)


def _defeats(results: Results) -> str:
    rows = [
        _row(_work(case, metric, setting), metric, defeat)
        for setting, case, measured in _all(results)
        for metric in measured.metrics
        if metric not in SERVER_COSTS and (defeat := _defeat(measured, metric))
    ]
    return table(["Work", "latchwork", "Best peer", "Ratio"], rows) or "No peer was faster in any case."


def _server_defeats(results: Results) -> str:
    rows = [
        _row(CASES[case].title, SERVER_CPU, defeat)
        for case in COMPARISONS
        if (defeat := _defeat(results.get(LOOPBACK, case), SERVER_CPU))
    ]
    return table(["Server CPU for each", "latchwork", "Lightest peer", "Ratio"], rows) or "No peer took less."


def _defeat(measured: Measured, metric: str) -> Comparison | None:
    best = measured.against(RIVALS, metric)
    return best if best and not METRICS[metric].reaches(round(best.ratio.median, 2), 1) else None


def _work(case: str, metric: str, setting: str = LOOPBACK) -> str:
    where = "" if setting == LOOPBACK else f", {SETTINGS[setting]}"
    return CASES[case].title + where + ("" if metric == "rate" else f": {METRICS[metric].label}")


def _row(work: str, metric: str, comparison: Comparison) -> list[str]:
    theirs = f"{PEERS[comparison.peer].title}: {amount(comparison.theirs.median, metric)}"
    return [work, amount(comparison.ours.median, metric), theirs, times(comparison.ratio.median)]


def _sizing(results: Results) -> str:
    def ours(case: str, metric: str) -> str:
        return amount(results.get(LOOPBACK, case).figure(US, metric).median, metric)

    rows = ([CASES[case].title, ours(case, "rate"), ours(case, SERVER_CPU)] for case in SIZED)
    memory = f"A pending message of 80 bytes takes {ours('memory', 'bytes')} of the server's memory."
    return f"{table(['Work', 'One process does', 'Server CPU for each'], rows)}\n\n{memory}"
