"""The samples, kept between invocations. Measuring something again replaces its earlier samples."""

import json
import statistics
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from .cases import METRICS


@dataclass(frozen=True)
class Figure:
    peer: str
    metric: str
    median: float
    low: float
    high: float
    run: str

    def beats(self, other: "Figure") -> bool:
        return self.median > other.median if METRICS[self.metric].more_is_better else self.median < other.median


class Results:
    def __init__(self, path: Path):
        self.path = path
        stored = json.loads(path.read_text()) if path.exists() else {"runs": {}, "entries": {}}
        self.runs, self.entries = stored["runs"], stored["entries"]

    def add(self, run: str, setting: str, case: str, peer: str, sample: dict[str, float] | None) -> None:
        """A sample of `None` is a measurement that failed."""
        key = f"{setting}/{case}/{peer}"
        if self.entries.get(key, {}).get("run") != run:
            self.entries[key] = {"run": run, "samples": []}
        self.entries[key]["samples"].append(sample)
        self.runs = {entry["run"]: self.runs[entry["run"]] for entry in self.entries.values()}
        self.path.parent.mkdir(parents=True, exist_ok=True)
        draft = self.path.with_suffix(".tmp")
        draft.write_text(json.dumps({"runs": self.runs, "entries": self.entries}, indent=1))
        draft.replace(self.path)

    def samples(self, setting: str, case: str, peer: str) -> list[dict[str, float] | None]:
        return self.entries.get(f"{setting}/{case}/{peer}", {}).get("samples", [])

    def figure(self, setting: str, case: str, peer: str, metric: str) -> Figure | None:
        values = [sample[metric] for sample in self.samples(setting, case, peer) if sample and metric in sample]
        if not values:
            return None
        run = self.entries[f"{setting}/{case}/{peer}"]["run"]
        return Figure(peer, metric, statistics.median(values), min(values), max(values), run)

    def best(self, setting: str, case: str, peers: Iterable[str], metric: str) -> Figure | None:
        figures = filter(None, (self.figure(setting, case, peer, metric) for peer in peers))
        pick = max if METRICS[metric].more_is_better else min
        return pick(figures, key=lambda figure: figure.median, default=None)
