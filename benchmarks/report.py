"""The figures as text for a terminal, and as Markdown tables for the docs."""

from __future__ import annotations

import contextlib
import platform
import re
import statistics
from importlib import metadata
from pathlib import Path

from benchmarks.measure import Results, Row, Rows

OVERHEAD_ONLY = "call"  # One tiny op. Its ratio would swamp a mean.


def setting(threads: int) -> str:
    """The hardware and the versions that the figures belong to."""
    cpu_info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpu_info.read_text()) if cpu_info.exists() else None
    parts = [model[1] if model else platform.machine(), counted(threads, "thread", "threads")]
    parts.append(f"Python {platform.python_version()}")
    for package in ("numpy", "paddlepaddle", "torch", "transformers", "onnxruntime", "numba"):
        with contextlib.suppress(metadata.PackageNotFoundError):
            parts.append(f"{package} {metadata.version(package)}")
    return ", ".join(parts)


def counted(count: int | None, one: str, many: str) -> str:
    return f"{count} {one if count == 1 else many}"


def duration(seconds: float) -> str:
    value, unit = (
        (seconds, "s") if seconds >= 1 else (seconds * 1e3, "ms") if seconds >= 1e-3 else (seconds * 1e6, "µs")
    )
    return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2}f} {unit}"


def capture(row: Row) -> str:
    counts = f"{counted(row.segments, 'segment', 'segments')}, {counted(row.boundaries, 'boundary', 'boundaries')}"
    return f"{counts}, bit-identical" if row.bit_identical else counts


def as_text(name: str, rows: Rows) -> str:
    lines = [f"{name:24}{'first call':>11}{'steady':>11}{'speed-up':>10}"]
    for label, row in rows.items():
        figures = f"{duration(row.first_call):>11}{duration(row.steady):>11}{row.speed_up:9.2f}×"
        if row.segments is not None:
            figures += f"   {capture(row)}"
        lines.append(f"  {label:22}{row.error or figures}")
    return "\n".join(lines)


def cell(label: str, row: Row | None) -> str:
    if row is None or row.error:
        return "-"
    return duration(row.steady) if label == "eager" else f"{row.speed_up:.2f}×, {duration(row.first_call)}"


def mean_speed_up(label: str, workloads: Results) -> str:
    rows = [rows[label] for name, rows in workloads.items() if name != OVERHEAD_ONLY and label in rows]
    speed_ups = [row.speed_up for row in rows if not row.error]
    return f"{statistics.geometric_mean(speed_ups):.2f}×" if speed_ups and label != "eager" else ""


def table(framework: str, workloads: Results) -> str:
    labels = list(dict.fromkeys(label for rows in workloads.values() for label in rows))
    lines = [[framework, *labels, "capture"], ["---"] * (len(labels) + 2)]
    for name, rows in workloads.items():
        # The `replay` row comes first, since it is the one that must be bit-identical.
        captured = [rows[label] for label in ("legato-replay", "legato") if label in rows and not rows[label].error]
        cells = [cell(label, rows.get(label)) for label in labels]
        lines.append([name, *cells, capture(captured[0]) if captured else "-"])
    means = [mean_speed_up(label, workloads) for label in labels]
    lines.append([f"geometric mean, without `{OVERHEAD_ONLY}`", *means, ""])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def as_markdown(results: Results) -> str:
    by_framework: dict[str, Results] = {}
    for full_name, rows in results.items():
        framework, name = full_name.split("/")
        by_framework.setdefault(framework, {})[name] = rows
    legend = (
        "Each cell is the steady speed-up over eager, then the time of the first call. A dash: it did not run that\n"
        "workload, or got it wrong, and its mean leaves it out. Capture is that of `legato-replay`, where it ran."
    )
    return "\n\n".join([legend, *(table(framework, workloads) for framework, workloads in by_framework.items())])
