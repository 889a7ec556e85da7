"""Tables that read well in a terminal and can be pasted into the docs."""

import json
import math
from collections.abc import Iterable, Sequence


def table(header: Sequence[str], rows: Iterable[Sequence[object]], labels: int = 1) -> str:
    """The first `labels` columns are aligned left, the figures after them right."""
    cells = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    rule = ["-" * (width - 1) + ("-" if at < labels else ":") for at, width in enumerate(widths)]
    cells.insert(1, rule)
    aligns = [str.ljust if at < labels else str.rjust for at in range(len(widths))]
    lines = (
        " | ".join(
            align(cell, width) for align, cell, width in zip(aligns, row, widths, strict=True)
        )
        for row in cells
    )
    return "\n".join(f"| {line} |" for line in lines)


def mib(size: float) -> str:
    return f"{size / 2**20:,.1f}"


def bars(title: str, values: dict[str, float]) -> str:
    """A Mermaid chart with a bar for each value."""
    return f"""```mermaid
xychart-beta horizontal
    title "{title}"
    x-axis {json.dumps(list(values))}
    y-axis 0 --> {math.ceil(max(values.values()))}
    bar {[round(value, 2) for value in values.values()]}
```"""
