"""Draws each scenario's ratio to RabbitMQ as an SVG."""

from . import rows
from .generator import Results

WIDTH, LABEL_WIDTH, BAR_WIDTH, ROW_HEIGHT, TOP = 720, 120, 540, 24, 40
BAR, INK = "#2f7d5b", "#222"


def draw(leveret: Results, rabbitmq: Results) -> str:
    measured = [name for name in [*rows.RATES, *rows.BACKLOG_ROWS] if name in leveret and name in rabbitmq]
    ratios = {name: leveret[name]["rate"] / rabbitmq[name]["rate"] for name in measured}
    scale = BAR_WIDTH / max(ratios.values(), default=1)
    height = TOP + ROW_HEIGHT * len(ratios) + 8
    shapes = [
        f'<rect width="{WIDTH}" height="{height}" fill="white"/>',
        '<text x="12" y="24" font-weight="bold">Rate as a multiple of RabbitMQ</text>',
    ]
    for index, (name, ratio) in enumerate(ratios.items()):
        y = TOP + index * ROW_HEIGHT
        end = LABEL_WIDTH + ratio * scale
        shapes += [
            f'<text x="{LABEL_WIDTH - 8}" y="{y + 13}" text-anchor="end">{name}</text>',
            f'<rect x="{LABEL_WIDTH}" y="{y}" width="{ratio * scale:.1f}" height="16" fill="{BAR}"/>',
            f'<text x="{end + 8:.1f}" y="{y + 13}">{ratio:.1f}</text>',
        ]
    style = f'font-family="sans-serif" font-size="13" fill="{INK}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" {style}>'
    return "\n".join([opening, *shapes, "</svg>", ""])
