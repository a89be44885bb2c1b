"""docs/benchmarks.md and its chart."""

import io
import os
import platform
from importlib.metadata import version
from pathlib import Path

from most_bridge.bridge import call
from most_bridge.files import write_atomically
from most_bridge.report.style import COLOURS, panels
from validation.benchmarks.measure import MOST_GROWTH, ROOT, Growth, Memory, Speed, Start, duration, times

DOCS = ROOT / "docs"
METHOD = """\
# Benchmarks

`./run benchmarks` writes this page, in about 17 minutes. `./run benchmarks linear` runs one module of
`validation/benchmarks/`, or the workloads whose name holds a word, and updates their rows.

Each figure is a ratio to the fastest peer in the same run, on the same table. A time is the whole call, from the
table to the standard errors, with nothing kept from an earlier fit. It is the median of repeated calls after a
warm-up; a call of several seconds is timed once. R is timed inside R, without the transfer of the data. Answers,
usually log-likelihoods, are checked to be equal. nlme has no `corFloorExp` or transition model, so there its time is
that of nlme running the R code in `r_reference/`.

Each model's required ratio was set for its main workload, typically of 10,000 rows, and is asked of it on every other
table too. The command exits with 1 while any is missed.

{machine}

![Each main workload's speed as a multiple of the fastest peer's](images/benchmarks.png)
"""


def write_page(speeds: list[Speed], memories: list[Memory], growths: list[Growth], starts: list[Start]) -> None:
    main = [speed for speed in speeds if speed.workload.goal]
    lost = [speed for speed in speeds if speed.ratio < 1]
    short = [speed for speed in speeds if speed.ratio >= 1 and not speed.ok]
    rest = [speed for speed in speeds if speed.ok and not speed.workload.goal]
    lines = [METHOD.format(machine=_machine()), *_speeds("The main workloads", main)]
    lines += _speeds("Where we lose, or overrun an allowance", lost)
    lines += _speeds("Where we win by less than is required", short)
    lines += _speeds("Other tables and calls", rest)
    lines += ["## Other programs", "", "| workload | program | ratio |", "| --- | --- | --: |"]
    for speed in speeds:
        for name in (name for name in speed.others if name != speed.peer):
            lines.append(
                f"| {speed.workload.name} | {_entry(speed, name)} | {times(speed.others[name] / speed.ours)} |"
            )
    lines += ["", "## Memory", "", "The peak of a fresh process that imports the library, makes the table and fits it."]
    lines += ["", "| workload | peak | limit | time |", "| --- | --: | --: | --: |"]
    for memory in memories:
        limit = memory.limit
        lines.append(
            f"| {limit.name} | {memory.gigabytes:.2f} GB | {limit.gigabytes:g} GB | {duration(memory.seconds)} |"
        )
    lines += [*_scaling(growths), *_start_up(starts)]
    write_atomically(DOCS / "images" / "benchmarks.png", _chart(main))
    write_atomically(DOCS / "benchmarks.md", "\n".join(lines) + "\n")


def _speeds(title: str, speeds: list[Speed]) -> list[str]:
    goals = any(speed.workload.goal for speed in speeds)
    notes = list(dict.fromkeys(speed.workload.note for speed in speeds if speed.workload.note))
    lines = [f"## {title}", "", "| workload | ours | fastest peer | ratio | required |" + " goal |" * goals]
    lines.append("| --- | --: | --- | --: | --: |" + " --: |" * goals)
    for speed in speeds:
        workload, ratio = speed.workload, _marked(times(speed.ratio), speed.ok)
        name = workload.name + (f" ({notes.index(workload.note) + 1})" if workload.note else "")
        cells = [name, duration(speed.ours), _entry(speed, speed.peer), ratio, f"{workload.must:g}x"]
        lines.append(f"| {' | '.join(cells + [f'{workload.goal:,g}x' if workload.goal else ''] * goals)} |")
    lines += ["", *(f"{number}. {note}" for number, note in enumerate(notes, 1))]
    return [*lines, *[""] * bool(notes)] if speeds else []


def _scaling(growths: list[Growth]) -> list[str]:
    lines = ["", "## Scaling", "", f"At ten times the rows, time and memory may grow {MOST_GROWTH} times at most."]
    lines += ["Time is the least processor time of repeated calls, and memory the peak that the job allocates.", ""]
    lines += ["| job | rows | time | growth | memory | growth |", "| --- | --: | --: | --: | --: | --: |"]
    for growth in growths:
        slower, larger = (_marked(times(factor), factor <= MOST_GROWTH) for factor in growth.factors)
        name = growth.scaling.name.removeprefix("growth of ")
        rows, seconds = f"{growth.scaling.size:,} to {10 * growth.scaling.size:,}", duration(growth.seconds[1])
        lines.append(f"| {name} | {rows} | {seconds} | {slower} | {growth.megabytes[1]:.0f} MB | {larger} |")
    return lines


def _start_up(starts: list[Start]) -> list[str]:
    lines = ["", "## Start-up", "", "A whole process, run once after `pip install` into a new virtual environment.", ""]
    lines += ["| command | time | limit |", "| --- | --: | --: |"]
    for start in starts:
        seconds = _marked(duration(start.seconds), start.ok)
        name = start.start_up.name.removeprefix("start-up: ")
        lines.append(f"| {name} | {seconds} | {duration(start.start_up.seconds)} |")
    return lines


def _marked(figure: str, ok: bool) -> str:
    return figure if ok else f"**{figure}, missed**"


def _entry(speed: Speed, name: str) -> str:
    differs = "" if speed.agrees(name) else f" (its answer differs by {speed.differences[name]:.2g})"
    return f"{name}, {duration(speed.others[name])}{differs}"


def _machine() -> str:
    processor = Path("/proc/cpuinfo").read_text().split("model name")[1].splitlines()[0].strip("\t :")
    r = call("package_versions", packages=["nlme", "rms", "ordinal", "glmmTMB", "mmrm", "lme4"])
    python = {"Python": platform.python_version()} | {name: version(name) for name in ("numpy", "scipy", "pandas")}
    versions = ", ".join(f"{name} {number}" for name, number in (python | r).items())
    return f"Measured on {os.cpu_count()} cores of an {processor} under Linux, with one BLAS thread: {versions}."


def _chart(speeds: list[Speed]) -> bytes:
    figure, (axes,) = panels(size=(9, 0.27 * len(speeds) + 1))
    places, ratios = range(len(speeds)), [speed.ratio for speed in speeds]
    axes.bar_label(axes.barh(places, ratios, color=COLOURS[0], height=0.7), map(times, ratios), padding=8, fontsize=8)
    axes.plot([speed.workload.must for speed in speeds], places, "|", color=COLOURS[4], mew=2, ms=11, label="required")
    axes.set_yticks(places, [speed.workload.name for speed in speeds], fontsize=8)
    axes.set(xscale="log", xlim=(min(1, *ratios), 3 * max(ratios)), ylim=(len(speeds) - 0.4, -0.6))
    axes.set_xlabel("times as fast as the fastest peer")
    axes.legend(loc="lower right")
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=100)
    return image.getvalue()
