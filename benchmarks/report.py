"""All that a run measured, as Markdown: each case's figures, and then the targets."""

from .cases import CASES, LOOPBACK, METRICS, SETTINGS
from .markdown import amount, machines, span, table, times
from .peers import PEERS, US
from .results import Measured, Results, Spread
from .targets import TARGETS, Target


def render(results: Results, settings: list[str], cases: list[str]) -> str:
    measured = {(setting, case): results.get(setting, case) for setting in settings for case in cases}
    measured = {key: found for key, found in measured.items() if found.rounds}
    sections = [(f"{CASES[case].title}, {SETTINGS[setting]}", _case(one)) for (setting, case), one in measured.items()]
    targets = [_target(t, measured[LOOPBACK, t.case]) for t in TARGETS if (LOOPBACK, t.case) in measured]
    sections += [
        ("Measured on", machines(measured.values())),
        ("Targets", table(["Work", "latchwork", "Against", "Ratio", "Must", "Aim", "Result"], targets)),
    ]
    return "\n\n".join(f"### {title}\n\n{content}" for title, content in sections if content)


def _case(measured: Measured) -> str:
    metrics, failures = measured.metrics, [f"**{peer} failed.**" for peer in measured.failures]
    if measured.peers == [US] or not metrics:
        figures = ", ".join(f"{METRICS[name].label} {_figure(measured.figure(US, name), name)}" for name in metrics)
        return " ".join([figures, *failures])
    rows = []
    for peer in measured.peers:
        first, *rest = (_figure(measured.figure(peer, metric), metric) for metric in metrics)
        comparison = None if peer == US else measured.against([peer], metrics[0])
        rows.append([PEERS[peer].title, first, _ratio(comparison.ratio) if comparison else "", *rest])
    first, *rest = (METRICS[metric].label for metric in metrics)
    return "\n\n".join([table(["", first, "latchwork's ratio", *rest], rows), *failures])


def _figure(spread: Spread | None, metric: str) -> str:
    return amount(spread.median, metric) + span(spread) if spread else ""


def _ratio(spread: Spread) -> str:
    return times(spread.median) + span(spread)


def _target(target: Target, measured: Measured) -> list[str]:
    metric, ours = METRICS[target.metric], measured.figure(US, target.metric)
    comparison = measured.against(target.against, target.metric)

    def bound(value: float | None) -> str:
        if value is None:
            return ""
        limit = times(value) if target.against else amount(value, target.metric)
        return f"{'≥' if metric.more_is_better else '≤'} {limit}"

    if ours is None or {US, *target.against} & set(measured.failures):
        verdict = "**FAILED**"
    elif target.against and not comparison:
        verdict = "not compared"
    else:
        verdict = target.verdict((comparison.ratio if comparison else ours).median)
    return [
        f"{CASES[target.case].title}: {metric.label}",
        amount(ours.median, target.metric) if ours else "",
        f"{PEERS[comparison.peer].title}: {amount(comparison.theirs.median, target.metric)}" if comparison else "",
        _ratio(comparison.ratio) if comparison else "",
        bound(target.must),
        bound(target.aim),
        verdict,
    ]
