#!/usr/bin/env python3
"""Draws the leads in saved outputs of `compare` as one SVG: a line for each suite and a dot for each row.

plot.py RESULT... > leads.svg
"""

import math
import sys
from html import escape
from pathlib import Path

LEFT, WIDTH, LINE, TOP = 100, 620, 34, 16
TICKS = (0.5, 1, 2, 5, 10, 20, 50, 100, 1000, 10000)


def leads(path: Path) -> list[tuple[str, float]]:
    """Each row's name and lead. Rows that have one are as wide as the heading."""
    table = [line.split() for line in path.read_text().splitlines()]
    width = next(len(words) - 1 for words in table if "(us)" in words)
    return [(" ".join(row[:2]), float(row[-1])) for row in table if len(row) == width and row[1].isdigit()]


def draw(suites: dict[str, list[tuple[str, float]]]) -> str:
    every = [lead for rows in suites.values() for _, lead in rows]
    low, high = min(0.5, *every) / 1.1, max(2.0, *every) * 1.1
    bottom = TOP + LINE * len(suites)

    def x(lead: float) -> str:
        return f"{LEFT + WIDTH * math.log(lead / low) / math.log(high / low):.1f}"

    parts = ['<rect width="100%" height="100%" fill="white"/>']
    for tick in (tick for tick in TICKS if low < tick < high):
        parts.append(f'<path d="M{x(tick)} {TOP}V{bottom}" stroke="{"#333" if tick == 1 else "#ddd"}"/>')
        parts.append(f'<text x="{x(tick)}" y="{bottom + 16}" text-anchor="middle">{tick:g}x</text>')
    for index, (suite, rows) in enumerate(suites.items()):
        y = TOP + LINE * index + LINE // 2
        parts.append(f'<text x="{LEFT - 10}" y="{y + 4}" text-anchor="end">{escape(suite)}</text>')
        for number, (name, lead) in enumerate(rows):
            dot = f'cx="{x(lead)}" cy="{y + number % 5 * 4 - 8}" r="3.5" fill="{"#c43" if lead < 1 else "#27a"}"'
            parts.append(f'<circle {dot} opacity=".75"><title>{escape(name)}: {lead}x</title></circle>')
    caption = "The fastest peer's time over Rankwire's; a dot for each test and size"
    parts.append(f'<text x="{LEFT + WIDTH // 2}" y="{bottom + 38}" text-anchor="middle">{escape(caption)}</text>')
    size = f'width="{LEFT + WIDTH + 20}" height="{bottom + 50}" font-family="sans-serif" font-size="13"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *parts, "</svg>"])


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    print(draw({Path(name).stem: leads(Path(name)) for name in sys.argv[1:]}))
