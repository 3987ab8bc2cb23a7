"""Lays the results out as Markdown."""

from . import management, rows, tails
from .generator import Figures, Results

RATE_HEADINGS = ["Leveret /s", "RabbitMQ /s", "Ratio", "Leveret CPU µs", "RabbitMQ CPU µs", "Generator busy"]
MISSING = "-"


def standard(names: list[str], leveret: Results, rabbitmq: Results) -> str:
    rates = [
        [name, *_rate_cells(leveret.get(name, {}), rabbitmq.get(name, {}))]
        for name in [*rows.RATES, *rows.BACKLOG_ROWS]
        if name in names
    ]
    costs = []
    for name in filter(names.__contains__, rows.BACKLOGS):
        ours, theirs = leveret.get(name, {}).get("written"), rabbitmq.get(name, {}).get("written")
        costs.append(
            [f"Bytes written for each byte of `{name}`", _number(ours, 2), _number(theirs, 2), _ratio(theirs, ours)]
        )
    for name in filter(names.__contains__, rows.COSTS):
        for label, key, places in rows.COSTS[name]:
            ours, theirs = leveret.get(name, {}).get(key), rabbitmq.get(name, {}).get(key)
            costs.append([label, _number(ours, places), _number(theirs, places), _ratio(theirs, ours)])
    tables = [
        _table(["Scenario", *RATE_HEADINGS], rates),
        _table(["Lower is better", "Leveret", "RabbitMQ", "Times lower"], costs),
    ]
    return "\n\n".join(filter(None, tables))


def features(names: list[str], depths: list[int], leveret: Results, rabbitmq: Results) -> str:
    headings, lines = ["Feature"], [[name] for name in names]
    for depth in depths:
        headings += [f"{f'Behind {depth:,}' if depth else 'Short'}: Leveret /s", "RabbitMQ /s", "Ratio"]
        plain = leveret.get(rows.sized_key("plain", depth), {}).get("rate")
        for name, line in zip(names, lines, strict=True):
            ours, theirs = (results.get(rows.sized_key(name, depth), {}).get("rate") for results in (leveret, rabbitmq))
            ratio = f"{_ratio(ours, plain)} of plain" if name in rows.LEVERET_ONLY else _ratio(ours, theirs)
            line += [_number(ours, 0), _number(theirs, 0), ratio]
    return _table(headings, lines)


def loads(names: list[str], leveret: Results, rabbitmq: Results) -> str:
    lines = [[name, *_rate_cells(leveret.get(name, {}), rabbitmq.get(name, {}))] for name in names]
    table = _table(["Load", *RATE_HEADINGS], lines)
    for name in names:
        ours, theirs = (_number(results.get(name, {}).get("rebind_rate"), 0) for results in (leveret, rabbitmq))
        if (ours, theirs) != (MISSING, MISSING):
            table += f"\n\nIn `{name}`, Leveret made {ours} changes a second, and RabbitMQ {theirs}."
    return table


def quiet_queue(leveret: Results, rabbitmq: Results) -> str:
    lines = []
    for name in tails.ACTIVITIES:
        figures = [results.get(name, {}) for results in (leveret, rabbitmq)]
        lines.append(
            [name, *(_number(each.get(f"{key}_micros"), 0) for each in figures for key in ("p50", "p99", "p999"))]
        )
    return _table(["While another queue", "Leveret p50 µs", "p99", "p99.9", "RabbitMQ p50 µs", "p99", "p99.9"], lines)


def managed(leveret: Results, rabbitmq: Results) -> str:
    headings, lines = ["Operation"], [[name] for name in management.OPERATIONS]
    for count in management.CONNECTIONS:
        headings += [f"{2 * count:,} queues: Leveret ms", "RabbitMQ ms", "Times faster"]
        for line in lines:
            key = rows.sized_key(line[0], count)
            ours, theirs = (results.get(key, {}).get("milliseconds") for results in (leveret, rabbitmq))
            line += [_number(ours, 1), _number(theirs, 0), _ratio(theirs, ours)]
    table = _table(headings, lines)
    if polling := leveret.get(rows.sized_key("polling", max(management.CONNECTIONS))):
        table += f"\n\nPolling each second takes {polling['percent']:.1f}% of Leveret's core."
    return table


def _rate_cells(ours: Figures, theirs: Figures) -> list[str]:
    busy = ours.get("generator_busy_percent")
    return [
        _number(ours.get("rate"), 0),
        _number(theirs.get("rate"), 0),
        _ratio(ours.get("rate"), theirs.get("rate")),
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
