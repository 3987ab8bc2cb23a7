"""Lays the results out as Markdown."""

from . import management, rows
from .measure import Figures, Results

RATE_HEADINGS = ["Leveret /s", "RabbitMQ /s", "Ratio", "Target", "Leveret CPU µs", "RabbitMQ CPU µs", "Generator busy"]
MISSING = "-"


def standard(names: list[str], leveret: Results, rabbitmq: Results) -> str:
    rates = [
        [name, *_rate_cells(leveret.get(name, {}), rabbitmq.get(name, {}), target)]
        for name, target in rows.RATE_TARGETS.items()
        if name in names
    ]
    costs = []
    for name in filter(names.__contains__, rows.COSTS):
        for label, key, places, target in rows.COSTS[name]:
            ours, theirs = leveret.get(name, {}).get(key), rabbitmq.get(name, {}).get(key)
            costs.append([label, _number(ours, places), _number(theirs, places), _ratio(theirs, ours), target])
    tables = [
        _table(["Scenario", *RATE_HEADINGS], rates),
        _table(["Lower is better", "Leveret", "RabbitMQ", "Times lower", "Target"], costs),
    ]
    return "\n\n".join(filter(None, tables))


def features(names: list[str], depths: list[int], leveret: Results, rabbitmq: Results) -> str:
    lines = []
    for name in names:
        for depth in depths:
            key = rows.feature_key(name, depth)
            ours, plain = leveret.get(key, {}), leveret.get(rows.feature_key("plain", depth), {})
            target = None if name in rows.LEVERET_ONLY else rows.FEATURE_TARGET
            cells = _rate_cells(ours, rabbitmq.get(key, {}), target)
            lines.append([name, f"{depth:,}", *cells, _ratio(ours.get("rate"), plain.get("rate"))])
    return _table(["Feature", "Depth", *RATE_HEADINGS, "Ratio to plain"], lines)


def managed(leveret: Results, rabbitmq: Results) -> str:
    lines = []
    for name, target in management.TARGETS.items():
        ours, theirs = (results.get(name, {}).get("milliseconds") for results in (leveret, rabbitmq))
        lines.append([name, _number(ours, 1), _number(theirs, 0), _ratio(theirs, ours), str(target)])
    table = _table(["Operation", "Leveret ms", "RabbitMQ ms", "Times faster", "Target"], lines)
    if polling := leveret.get("polling"):
        table += f"\n\nPolling each second takes {polling['percent']:.1f}% of Leveret's core."
    return table


def _rate_cells(ours: Figures, theirs: Figures, target: float | None) -> list[str]:
    busy = ours.get("generator_busy_percent")
    return [
        _number(ours.get("rate"), 0),
        _number(theirs.get("rate"), 0),
        _ratio(ours.get("rate"), theirs.get("rate")),
        MISSING if target is None else f"{target:g}",
        _number(ours.get("broker_cpu_micros"), 2),
        _number(theirs.get("broker_cpu_micros"), 2),
        MISSING if busy is None else f"{busy:.0f}%",
    ]


def _number(value: float | None, places: int) -> str:
    return MISSING if value is None else f"{value:,.{places}f}"


def _ratio(above: float | None, below: float | None) -> str:
    if above is None or not below:
        return MISSING
    return _number(above / below, 2 if above < 10 * below else 1)


def _table(headings: list[str], lines: list[list[str]]) -> str:
    if not lines:
        return ""
    rule = ["---", *["--:"] * (len(headings) - 1)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [headings, rule, *lines])
