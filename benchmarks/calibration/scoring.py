"""Run fastmh on a target, and compare the runs of any sampler with the exact values."""

import time
import warnings
from dataclasses import dataclass

import numpy as np

import fastmh

OFF = 5
# An estimate without an error is right only if it agrees to this share of the exact value.
ROUNDING = 1e-12


@dataclass(frozen=True)
class Run:
    """`z` is (estimate - exact)/error for each quantity, or None if the run did not claim convergence."""

    seed: int
    z: dict[str | int, float] | None = None
    seconds: float = np.nan
    exception: str | None = None


def z_scores(exact, found):
    """From a (value, error) for each quantity. An infinite error claims nothing, and so gives None."""
    if any(error == np.inf for _, error in found.values()):
        return None
    scores = {}
    for what, (value, error) in found.items():
        miss = float(value - exact[what])
        if error > 0 and np.isfinite(miss):
            scores[what] = miss / float(error)
        else:
            scores[what] = 0.0 if abs(miss) <= ROUNDING * abs(exact[what]) else np.inf
    return scores


def _estimate(result, what):
    found = result.estimate(what if isinstance(what, str) else result.states[..., what])
    return found.value, found.error


def _claims(target, result):
    if not result.converged:
        return None
    try:
        source = result if target.reweight is None else result.reweight(target.reweight)
        return z_scores(target.exact, {what: _estimate(source, what) for what in target.exact})
    except ValueError:
        if target.reweight is None:
            raise
        return None


def run_fastmh(target, seed, **options):
    """The default call. One that raises, or whose reweighting is refused, has not converged."""
    started = time.perf_counter()
    try:
        with warnings.catch_warnings(action="ignore", category=fastmh.ConvergenceWarning):
            result = fastmh.sample(
                target.target, target.start, temperature=target.temperature, bounds=target.bounds,
                observables=target.observables, move=target.move and target.move(), threads=1, rng=seed,
                progress=False, **options,
            )  # fmt: skip
            seconds = time.perf_counter() - started
            return Run(seed, _claims(target, result), seconds)
    except Exception as error:
        message = " ".join(f"{type(error).__name__}: {error}".split())
        return Run(seed, None, time.perf_counter() - started, message)


@dataclass(frozen=True)
class Score:
    """The statistics of some runs, of one target or of many."""

    runs: list[Run]

    @property
    def claims(self):
        return [run for run in self.runs if run.z is not None]

    @property
    def z(self):
        return np.array([z for run in self.claims for z in run.z.values()])

    @property
    def converged(self):
        return len(self.claims) / len(self.runs)

    @property
    def wrong(self):
        """The share of converged runs that have an estimate over `OFF` errors off."""
        wrong = [max(map(abs, run.z.values())) > OFF for run in self.claims]
        return np.mean(wrong) if wrong else np.nan

    @property
    def spread(self):
        """The root mean square of z, so that a bias counts too."""
        return np.sqrt(np.mean(self.z**2)) if self.claims else np.nan

    @property
    def milliseconds(self):
        return 1000 * np.median([run.seconds for run in self.runs])

    def __str__(self):
        text = f"{self.converged:4.0%} converged"
        if self.claims:
            every = [(z, run.seed, what) for run in self.claims for what, z in run.z.items()]
            z, seed, what = max(every, key=lambda each: abs(each[0]))
            name = what if isinstance(what, str) else f"states[{what}]"
            text += f", spread {self.spread:.3g}, {np.sum(np.abs(self.z) > OFF)} of {len(every)} off"
            text += f", worst {z:+.3g} (seed {seed}, {name})"
        if np.isfinite(self.milliseconds):
            text += f", {self.milliseconds:.0f} ms"
        if raised := [run for run in self.runs if run.exception]:
            text += f", {len(raised)} raised (seed {raised[0].seed}, {raised[0].exception:.200})"
        return text


def pooled(scores):
    return Score([run for score in scores.values() for run in score.runs])


def pooled_spread(scores):
    """Over the scores by target, but for rare events.

    Where little was seen an honest error is an upper bound, and its z near 0 would hide errors that are too
    small elsewhere.
    """
    return pooled({name: score for name, score in scores.items() if not name.startswith("rare:")}).spread
