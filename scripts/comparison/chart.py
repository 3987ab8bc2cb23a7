"""Draws each scenario's ratio to RabbitMQ, and its target, as an SVG."""

from . import rows
from .generator import Results

WIDTH, LABEL_WIDTH, BAR_WIDTH, ROW_HEIGHT, TOP = 720, 120, 540, 24, 40
MET, MISSED, INK = "#2f7d5b", "#c9892b", "#222"


def draw(leveret: Results, rabbitmq: Results) -> str:
    measured = [name for name in rows.RATE_TARGETS if name in leveret and name in rabbitmq]
    ratios = {name: leveret[name]["rate"] / rabbitmq[name]["rate"] for name in measured}
    scale = BAR_WIDTH / max([*ratios.values(), *rows.RATE_TARGETS.values()])
    height = TOP + ROW_HEIGHT * len(ratios) + 8
    shapes = [
        f'<rect width="{WIDTH}" height="{height}" fill="white"/>',
        '<text x="12" y="24" font-weight="bold">Rate as a multiple of RabbitMQ; the tick is the target</text>',
    ]
    for index, (name, ratio) in enumerate(ratios.items()):
        y, target = TOP + index * ROW_HEIGHT, rows.RATE_TARGETS[name]
        colour, end = MET if ratio >= target else MISSED, LABEL_WIDTH + max(ratio, target) * scale
        shapes += [
            f'<text x="{LABEL_WIDTH - 8}" y="{y + 13}" text-anchor="end">{name}</text>',
            f'<rect x="{LABEL_WIDTH}" y="{y}" width="{ratio * scale:.1f}" height="16" fill="{colour}"/>',
            f'<rect x="{LABEL_WIDTH + target * scale:.1f}" y="{y - 2}" width="2" height="20"/>',
            f'<text x="{end + 8:.1f}" y="{y + 13}">{ratio:.1f}</text>',
        ]
    style = f'font-family="sans-serif" font-size="13" fill="{INK}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" {style}>'
    return "\n".join([opening, *shapes, "</svg>", ""])
