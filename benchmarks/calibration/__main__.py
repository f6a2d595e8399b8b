"""Sample targets with exact answers over many seeds, and score the error bars.

A run of all targets, with the default seeds and time, rewrites its samplers' cells in docs/error-bars.md.
"""

import argparse
import functools
import re
from pathlib import Path

from benchmarks.calibration.running import score_fastmh, score_peers, scored
from benchmarks.calibration.scoring import pooled, pooled_spread
from benchmarks.calibration.table import rewritten
from benchmarks.calibration.targets import TARGETS

PAGE = Path(__file__).parents[2] / "docs" / "error-bars.md"
SEEDS, SEEDS_FOR_PEERS = 50, 10

parser = argparse.ArgumentParser("python -m benchmarks.calibration", description=__doc__)
parser.add_argument("pattern", nargs="?", default="", help='a regular expression, sought in "kind: name"')
parser.add_argument("--seeds", type=int, help=f"runs of each target: {SEEDS}, or {SEEDS_FOR_PEERS} for peers")
parser.add_argument("--peers", action="store_true", help="run emcee and NUTS instead of fastmh")
parser.add_argument("--jobs", type=int, default=1, help="processes")
parser.add_argument("--max-seconds", type=float, help="fastmh's limit for one run")
parser.add_argument("--chains", type=int, help="fastmh's chains, in place of its default")
given = parser.parse_args()
usual = SEEDS_FOR_PEERS if given.peers else SEEDS
seeds = range(1, 1 + (usual if given.seeds is None else given.seeds))
names = [name for name in TARGETS if re.search(given.pattern, name)]
if not names:
    parser.error(f"no target matches {given.pattern!r}")
if not seeds or given.jobs < 1:
    parser.error("--seeds and --jobs must be at least 1")

if given.peers:
    job = functools.partial(score_peers, seeds=seeds)
else:
    job = functools.partial(score_fastmh, seeds=seeds, max_seconds=given.max_seconds, chains=given.chains)
scores = {}
for name, by_sampler in zip(names, scored(job, names, given.jobs), strict=True):
    for sampler, score in by_sampler.items():
        scores.setdefault(sampler, {})[name] = score
        print(f"{name:<41} {sampler:<6} {score}", flush=True)
for sampler, by_target in scores.items():
    print(f"{'all':<41} {sampler:<6} {pooled(by_target)}")
    print(f"{'all but rare events':<41} {sampler:<6} spread {pooled_spread(by_target):.3g}")

if len(names) == len(TARGETS) and len(seeds) == usual and given.max_seconds is None and not given.chains:
    PAGE.write_text(rewritten(PAGE.read_text(encoding="utf-8"), scores), encoding="utf-8")
    print(f"rewrote {PAGE}")
