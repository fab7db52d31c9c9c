"""Cost against fleet size."""

import math
from dataclasses import dataclass

from tests.benchmarks.costs import Cost

_LINES = (
    ("stock", "one stock listing", "#777777", "s"),
    ("once", "mcm run --once", "#d55e00", "^"),
    ("warm", "a warm pass", "#0072b2", "o"),
)


@dataclass(frozen=True)
class Point:
    vms: int
    once: Cost
    warm: Cost
    mib: float
    stock: Cost | None


def draw(points, path):
    import matplotlib
    from matplotlib.figure import Figure

    sizes = [point.vms for point in points]
    # Text stays text and IDs stay the same, which keeps the file and its diffs small.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "mcm", "font.size": 9}):
        figure = Figure(figsize=(10, 3.4), layout="constrained")
        elapsed, cpu, memory = figure.subplots(1, 3)
        for axes, field, title in ((elapsed, "seconds", "Elapsed time (s)"), (cpu, "cpu", "CPU time (s)")):
            for name, label, colour, marker in _LINES:
                costs = (getattr(point, name) for point in points)
                values = [getattr(cost, field) if cost else math.nan for cost in costs]
                axes.plot(sizes, values, label=label, color=colour, marker=marker, markersize=4)
            axes.set(title=title, yscale="log")
            axes.yaxis.set_major_formatter("{x:g}")
        cpu.sharey(elapsed)
        elapsed.autoscale()
        elapsed.legend(frameon=False, loc="upper left")
        memory.plot(sizes, [point.mib for point in points], color="#0072b2", marker="o", markersize=4)
        memory.set(title="Peak memory of mcm run (MiB)", ylim=(0, None))
        for axes in (elapsed, cpu, memory):
            axes.set(xscale="log", xlabel="VMs on AWS, each with a Machine and a Node")
            axes.set_xticks(sizes, [f"{size:,}" for size in sizes])
            axes.minorticks_off()
            axes.grid(color="#e5e5e5")
            axes.spines[["top", "right"]].set_visible(False)
        figure.savefig(path, metadata={"Date": None, "Creator": None})
