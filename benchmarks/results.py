"""The rounds, kept between invocations. Measuring a case again replaces its earlier rounds."""

import json
import statistics
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from .cases import METRICS
from .peers import US

Sample = dict[str, float] | str  # the figures, or why there are none
Round = dict[str, Sample]  # by peer


@dataclass(frozen=True)
class Spread:
    median: float
    low: float
    high: float

    @classmethod
    def of(cls, values: list[float]) -> "Spread | None":
        return cls(statistics.median(values), min(values), max(values)) if values else None


@dataclass(frozen=True)
class Comparison:
    peer: str
    ours: Spread
    theirs: Spread
    ratio: Spread  # ours to theirs, taken within each round: the host's speed varies too much between rounds


@dataclass(frozen=True)
class Measured:
    """One case in one setting."""

    rounds: list[Round]
    machine: dict[str, str]

    @property
    def peers(self) -> list[str]:
        return list(self.rounds[0]) if self.rounds else []

    @property
    def metrics(self) -> list[str]:
        return [metric for metric in METRICS if any(self.figure(peer, metric) for peer in self.peers)]

    @property
    def failures(self) -> dict[str, str]:
        return {peer: sample for samples in self.rounds for peer, sample in samples.items() if isinstance(sample, str)}

    def figure(self, peer: str, metric: str) -> Spread | None:
        return Spread.of(list(self._values(peer, metric).values()))

    def against(self, peers: Iterable[str], metric: str) -> Comparison | None:
        """With whichever of these peers latchwork does worst against."""
        ours, found = self._values(US, metric), []
        for peer in peers:
            theirs = self._values(peer, metric)
            if ratio := Spread.of([ours[turn] / theirs[turn] for turn in ours if theirs.get(turn)]):
                found.append(Comparison(peer, self.figure(US, metric), self.figure(peer, metric), ratio))
        worst = min if METRICS[metric].more_is_better else max
        return worst(found, key=lambda comparison: comparison.ratio.median, default=None)

    def _values(self, peer: str, metric: str) -> dict[int, float]:
        samples = enumerate(samples.get(peer) for samples in self.rounds)
        return {turn: sample[metric] for turn, sample in samples if isinstance(sample, dict) and metric in sample}


class Results:
    def __init__(self, path: Path):
        self._path = path
        self._stored = json.loads(path.read_text()) if path.exists() else {}

    def get(self, setting: str, case: str) -> Measured:
        return Measured(**self._stored.get(f"{setting}/{case}", {"rounds": [], "machine": {}}))

    def put(self, setting: str, case: str, measured: Measured) -> None:
        self._stored[f"{setting}/{case}"] = vars(measured)
        self._path.parent.mkdir(parents=True, exist_ok=True)
        draft = self._path.with_suffix(".tmp")
        draft.write_text(json.dumps(self._stored, indent=1))
        draft.replace(self._path)
