"""Run the races, and rewrite the tables and the chart of docs/performance.md.

    python -m benchmarks [pytest's arguments, such as -k ising]

Races that are left out or skipped keep their rows. With no arguments, or with --rest alone, it also
measures without AVX-512, large jobs, and MPI's traffic.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt

from benchmarks.cases import RACES
from benchmarks.cases.driver import mpi_command
from benchmarks.tables import DOCS, PAGE, TABLE, figure, rewrite

RUNNER = str(Path(__file__).with_name("test_speed.py"))
HEADING = "| Case | fastmh, per second | Baseline | Ratio | Goal |\n|---|--:|---|--:|---|\n"
AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma,+bmi,+bmi2,+popcnt,+lzcnt"}
ON_AVX2 = [
    *(f"functions: wells, d = {size}" for size in ("2", "10", "100", "10, Gaussian steps")),
    *("ising: square 1024", "ising: triangular 96", "spins: XY 64x64", "spins: phi4 64x64"),
    *(f"spins: Ising {move} square 256" for move in ("SwendsenWang", "Wolff")),
    "annealing: G55 beside dwave-samplers",
    *("particles: Lennard-Jones, N = 500", "particles: hard spheres, N = 4,000"),
]


def measure(arguments, variables=None):
    with tempfile.TemporaryDirectory() as folder:
        saved = Path(folder, "races.json")
        command = [sys.executable, "-m", "pytest", "-q", f"--benchmark-json={saved}"]
        subprocess.run([*command, *arguments], env={**os.environ, **(variables or {})}, check=True)
        return [each["extra_info"] for each in json.loads(saved.read_text())["benchmarks"]]


def row(race):
    goal = (
        ""
        if race["goal"] is None
        else figure(race["goal"]) + (" **missed**" if race["ratio"] < race["goal"] else "")
    )
    return [f"{figure(race['ours'])} {race['unit']}", race["baseline"], figure(race["ratio"]), goal]


def chart(rows):
    ratios = {name: float(cells[2].replace(",", "")) for name, cells in rows.items()}
    picture, axes = plt.subplots(figsize=(10, 1 + 0.17 * len(ratios)), layout="constrained")
    labels = [f"{name} / {rows[name][1]}" for name in ratios]
    colours = ["C0" if ratio >= 1 else "C3" for ratio in ratios.values()]
    axes.barh(labels, [ratio - 1 for ratio in ratios.values()], left=1, color=colours)
    axes.set(xscale="log", xlabel="fastmh's speed over the baseline's", ylim=(len(ratios), -1))
    axes.tick_params(axis="y", labelsize=7)
    axes.grid(axis="x", alpha=0.4)
    picture.savefig(DOCS / "performance.png", dpi=100)


def table(rows):
    return HEADING + "".join(f"| {' | '.join([name, *cells])} |\n" for name, cells in rows.items())


def race_tables(text, arguments):
    rows = {}
    for _, module, old in TABLE.findall(text):
        for line in old.splitlines()[2:]:
            name, *cells = (cell.strip() for cell in line.strip("|").split("|"))
            rows[f"{module}: {name}"] = cells
    rows |= {race["name"]: row(race) for race in measure([RUNNER, *arguments])}
    rows = {name: rows[name] for name in RACES if name in rows}
    chart(rows)
    by_module = {}
    for name, cells in rows.items():
        module, case = name.split(": ", 1)
        by_module.setdefault(module, {})[case] = cells
    return {module: table(cases) for module, cases in by_module.items()}


def other_tables():
    narrow = measure([f"{RUNNER}::test_race[{name}]" for name in ON_AVX2], AVX2)
    sizes = subprocess.check_output([sys.executable, "-m", "benchmarks.sizes"], text=True)
    subprocess.run(mpi_command(2), check=True)
    return {
        "avx2": table({race["name"]: row(race) for race in narrow}),
        "sizes": "| Job | Time | Peak memory |\n|---|--:|--:|\n" + sizes,
    }


arguments = sys.argv[1:]
tables = {} if arguments == ["--rest"] else race_tables(PAGE.read_text(encoding="utf-8"), arguments)
rewrite(tables | (other_tables() if arguments in ([], ["--rest"]) else {}))
