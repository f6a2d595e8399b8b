"""What `sample` returns."""

import copy
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from fastmh.errors import ConvergenceWarning
from fastmh.inputs import whole_number
from fastmh.results.analysis import Analysis
from fastmh.results.convergence import judge
from fastmh.results.estimates import Estimate, stacked, warn_if_unknown
from fastmh.results.export import to_datatree
from fastmh.results.quantities import recorded
from fastmh.results.record import Record
from fastmh.results.series import narrow
from fastmh.results.summary import summarize
from fastmh.spin_bits import unpack_spins

if TYPE_CHECKING:
    from fastmh.results.reweighting import Reweighted


class Result:
    """The draws of a run, and what can be estimated from them.

    Arrays are ``(chain, draw, ...)``. With several temperatures they gain a first axis, in the order given,
    and so do estimates. ``result[name]`` holds the draws of an observable or a named parameter.

    Examples
    --------
    >>> import fastmh
    >>> result = fastmh.sample(lambda x: x**2 / 2, start=0.0, draws=2000, chains=8, thin=5, rng=1)
    >>> result.states.shape
    (8, 2000)
    >>> energy = result.estimate("energy")
    >>> bool(abs(energy.value - 0.5) < 4 * energy.error)
    True
    """

    def __init__(self, record: Record, extend: Callable[[int], "Result"] | None = None) -> None:
        self._record, self._about, self._extend = record, record.about, extend
        self._single = record.about.mode == "single"
        self._analysis = Analysis(record, coupled="round_trips" in record.extras)

    def _shown(self, array: Any) -> Any:
        return narrow(array, 0) if self._single else array

    def _joined(self, estimates: list[Estimate]) -> Estimate:
        return copy.deepcopy(estimates[0]) if self._single else stacked(estimates)

    def __getitem__(self, name: str) -> Any:
        if not isinstance(name, str):
            raise TypeError(f"a result is indexed by name, not by {name!r}. For a temperature, use at(T)")
        if name in self._record.retired:
            return self._shown(self._record.retired[name])
        return self._shown(recorded(self._record, name))

    def __contains__(self, name: str) -> bool:
        return name in self.names

    @property
    def names(self) -> list[str]:
        """The recorded quantities, and the named parameters that the states hold."""
        return [*self._record.draws, *self._record.parameters]

    @property
    def states(self) -> Any:
        """The recorded states. The entries of a dict lie end to end along the last axis."""
        return self["states"]

    @property
    def energy(self) -> Any:
        """The total energy at each draw: not per site, and not divided by the temperature."""
        return self["energy"]

    @property
    def final(self) -> Any:
        """The last state of each chain: an array, or a dict of arrays if the start is a dict."""
        return self._record.named.as_given(self._shown(self._unpacked_final))

    @cached_property
    def _unpacked_final(self) -> np.ndarray:
        states, shape = self._record.final(), self._about.packed_shape
        return states if shape is None else unpack_spins(states, shape)

    @property
    def acceptance_rate(self) -> np.ndarray:
        """The accepted fraction of each chain's proposals after warm-up."""
        return self._shown(self._record.extras["acceptance_rate"])

    @property
    def swap_rate(self) -> np.ndarray:
        """Under tempering, the accepted fraction of swaps between neighbours, from cold to hot."""
        return self._from_tempering("swap_rate")

    @property
    def round_trips(self) -> np.ndarray:
        """Under tempering, the journeys between the two ends that each ladder completed."""
        return self._from_tempering("round_trips")

    def _from_tempering(self, name: str) -> np.ndarray:
        if self._about.mode != "tempering" and "ladder" not in self.info:
            raise AttributeError(f"{name} exists only for a run with temperature=fastmh.Tempering(...)")
        return self._record.extras[name]

    @property
    def temperature(self) -> Any:
        """The temperature, or an array of them."""
        temperatures = self._about.temperatures
        return float(temperatures[0]) if self._single else np.array(temperatures, dtype=float)

    @property
    def seed(self) -> int:
        """Passing this as ``rng`` repeats the run."""
        return self._about.seed

    @property
    def warmup(self) -> int:
        """The steps that were run and discarded first."""
        return self._about.warmup

    @property
    def thin(self) -> int:
        """The steps from one draw to the next."""
        return self._about.thin

    @property
    def finished(self) -> bool:
        """Whether the run got as far as it was asked to."""
        return self._about.finished

    @property
    def converged(self) -> bool:
        """Whether the chains moved, agree, and are long enough. Printing the result says why not."""
        return self._about.converged

    @property
    def info(self) -> dict[str, Any]:
        """Seconds spent, proposals made, how the energy was compiled, and each tuned move."""
        return self._about.info

    def estimate(self, what: Any) -> Estimate:
        """The mean of a quantity, with its error bar.

        Parameters
        ----------
        what : str or array_like
            ``"states"``, ``"energy"``, an observable, a named parameter, ``"specific_heat"``,
            ``"susceptibility"``, ``"binder"``, or an array shaped like the draws, such as
            ``result.states**2``.
        """
        found = self._joined(self._analysis.estimate(what))
        return warn_if_unknown(found, repr(what) if isinstance(what, str) else "the array")

    def derive(self, f: Callable[..., Any], *what: Any) -> Estimate:
        """Estimate ``f``, a number or an array, applied to the means of ``what``.

        The error allows for the correlation between the arguments. ``ess``, ``tau`` and ``rhat`` are the
        worst among them.
        """
        return warn_if_unknown(self._joined(self._analysis.derive(f, what)), "the derived quantity")

    def independent(self) -> Any:
        """States, pooled as ``(sample, ...)``, two of the longest autocorrelation times apart."""
        stride, known = self._analysis.independent_stride()
        if not known:
            message = "the run is too short to know how far apart independent states lie. Run longer"
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        states = self._record.draws["states"]
        kept = np.array(states[:, :, (states.shape[2] - 1) % stride :: stride])
        pooled = kept.reshape(len(kept), kept.shape[1] * kept.shape[2], *kept.shape[3:])
        return self._record.named.as_given(self._shown(pooled))

    def at(self, temperature: float) -> "Result":
        """The ordinary result at one of the temperatures."""
        sampled = np.array(self._about.temperatures)
        distance = np.abs(sampled - temperature) if np.ndim(temperature) == 0 else np.array([np.inf])
        row = int(distance.argmin())
        # Wide enough for a temperature copied from the printed table.
        if not distance[row] <= 1e-5 * sampled[row]:
            listed = ", ".join(f"{value:.6g}" for value in sampled)
            raise ValueError(
                f"temperature {temperature} is not one of those sampled, {listed}. "
                "For others, use result.reweight(temperatures)"
            )
        if self._single:
            return self
        whole, one = self._record, slice(row, row + 1)
        about = replace(self._about, mode="single", temperatures=[float(sampled[row])])
        draws = {name: narrow(array, one) for name, array in whole.draws.items()}
        counters = {name: narrow(array, one) for name, array in whole.counters.items()}
        extras = {
            **whole.extras,
            **{name: whole.extras[name][one] for name in ("acceptance_rate", *counters)},
        }
        retired = {name: narrow(array, one) for name, array in whole.retired.items()}
        named = {name: narrow(array, one) for name, array in whole.parameters.items()}
        record = Record(about, draws, lambda: whole.final()[one], extras, counters, retired, named)
        # The doubts may be about other temperatures. But judging again would lose those that no draw shows.
        in_doubt = about.finished and not about.converged and "doubts_last" not in about.info
        if self._about.mode == "scan" and in_doubt:
            verdict = judge(record, None)
            about.converged, about.doubts = verdict.converged, verdict.doubts
        result = Result(record, lambda draws: self.extend(draws).at(sampled[row]))
        result._analysis.coupled = self._analysis.coupled
        return result

    def extend(self, draws: int) -> "Result":
        """A result ``draws`` longer, equal to one that had run that long with the same warm-up."""
        if self._extend is None:
            raise ValueError(
                "a loaded or unpickled result cannot be extended, because it does not hold the target. "
                "Repeat the call of fastmh.sample with store= and a larger draws"
            )
        return self._extend(whole_number("draws", draws))

    def reweight(self, temperatures: Any) -> "Reweighted":
        """Estimates at other temperatures, from all the sampled ones together.

        The answer has ``estimate`` and ``derive`` like a scan, and ``log_partition``. Temperatures that the
        data do not cover are refused.
        """
        from fastmh.results.reweighting import Reweighted

        return Reweighted(self._analysis, temperatures)

    def plot(self) -> Any:
        """A matplotlib figure that suits the target: for a few named parameters, a corner plot."""
        from fastmh.results.plots import plot

        return plot(self._analysis, lambda: self._unpacked_final)

    def to_arviz(self) -> Any:
        """The draws as an ArviZ ``DataTree``, read into memory."""
        return to_datatree(self._record)

    def __reduce__(self) -> tuple[Any, ...]:
        record = replace(self._record, final=partial(np.asarray, self._record.final()))
        return Result, (record,), {"_analysis": Analysis(record, self._analysis.coupled)}

    def __repr__(self) -> str:
        return summarize(self._analysis).text()

    def _repr_html_(self) -> str:
        return summarize(self._analysis).html()
