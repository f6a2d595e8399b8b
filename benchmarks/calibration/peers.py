"""emcee and BlackJAX's NUTS on the targets that are functions, each judged by its own usual rule."""

import types

import blackjax
import emcee
import jax
import jax.numpy as jnp
import numpy as np
from blackjax import diagnostics
from blackjax.adaptation.base import get_filter_adapt_info_fn

from benchmarks.calibration.scoring import Run, z_scores
from fastmh.models import Model
from fastmh.targets import as_function

jax.config.update("jax_enable_x64", True)

WALKERS, CHECKS = 32, (2000, 3000, 5000, 10_000)
CHAINS, DRAWS = 4, 1000


def suits(target):
    return not isinstance(target.target, Model) and target.move is None and target.reweight is None


def in_jax(function, shape):
    """The function of a flat state, with `jax.numpy` for its `np`."""
    swapped = types.FunctionType(function.__code__, {**function.__globals__, "np": jnp})
    return lambda x: 1.0 * swapped(x.reshape(shape))


def energy_of(target):
    given = as_function(target.target)
    function = in_jax(given.function, np.shape(target.start))
    return {
        "energy": function,
        "log density": lambda x: -function(x),
        "density": lambda x: -jnp.log(function(x)),
    }[given.form]


def measurer(target):
    """A function from states (chain, draw, coordinate) to the series whose means are to be estimated."""
    functions = {name: in_jax(f, np.shape(target.start)) for name, f in (target.observables or {}).items()}
    functions |= {"energy": energy_of(target), "states": lambda x: x[0]}

    def measure(states):
        series = {name: jax.vmap(jax.vmap(f))(states) for name, f in functions.items()}
        series["specific_heat"] = ((series["energy"] - series["energy"].mean()) / target.temperature) ** 2
        return [states[..., what] if isinstance(what, int) else series[what] for what in target.exact]

    compiled = jax.jit(measure)
    return lambda states: dict(zip(target.exact, map(np.asarray, compiled(states)), strict=True))


def judged(target, seed, series, ess):
    """The run of a peer that has met its rule. A constant series has no ESS, and so claims no error."""
    found = {
        what: (x.mean(), x.std() / np.sqrt(ess(x)) if np.ptp(x) else np.inf) for what, x in series.items()
    }
    return Run(seed, z_scores(target.exact, found))


def run_emcee(target, seeds):
    """From a small ball, until the last four fifths of the chain are 50 autocorrelation times long."""
    energy, measure, start = energy_of(target), measurer(target), np.ravel(target.start)
    low, high = target.bounds or (-np.inf, np.inf)

    @jax.jit
    @jax.vmap
    def log_density(x):
        value = -energy(x) / target.temperature
        return jnp.where(jnp.all((low < x) & (x < high)) & ~jnp.isnan(value), value, -jnp.inf)

    def ess(x):
        return x.size / emcee.autocorr.integrated_time(x.T, tol=0)[0]

    def run(seed):
        rng, walkers = np.random.RandomState(seed), max(WALKERS, 4 * start.size)
        sampler = emcee.EnsembleSampler(
            walkers, start.size, lambda x: np.asarray(log_density(x)), vectorize=True
        )
        state = emcee.State(start + 1e-4 * rng.randn(walkers, start.size), random_state=rng.get_state())
        for steps in CHECKS:
            try:
                state = sampler.run_mcmc(state, steps - sampler.iteration, skip_initial_state_check=True)
            except ValueError as error:  # Walkers overflow along a free direction.
                return Run(seed, exception=f"ValueError: {error}")
            kept = sampler.get_chain(discard=steps // 5)
            if np.all(50 * emcee.autocorr.integrated_time(kept, tol=0) < len(kept)):
                return judged(target, seed, measure(kept.swapaxes(0, 1)), ess)
        return Run(seed)

    with np.errstate(all="ignore"):
        return [run(seed) for seed in seeds]


def transform(bounds):
    """Stan's map to free coordinates, its inverse, and the log Jacobian of the inverse."""
    if bounds is None:
        return lambda x: x, lambda u: u, jnp.zeros_like
    low, high = bounds
    if high == np.inf:
        return lambda x: np.log(x - low), lambda u: low + jnp.exp(u), lambda u: u
    return (
        lambda x: np.log((x - low) / (high - x)),
        lambda u: low + (high - low) * jax.nn.sigmoid(u),
        lambda u: jax.nn.log_sigmoid(u) + jax.nn.log_sigmoid(-u),
    )


@jax.jit
def passes(x):
    return (diagnostics.rhat(x) < 1.01) & (diagnostics.ess_bulk(x) > 400)


def run_nuts(target, seeds):
    """Each free coordinate starts within 1 of the given start, as in PyMC."""
    energy, measure = energy_of(target), measurer(target)
    free, bounded, log_jacobian = transform(target.bounds)
    start = free(np.ravel(target.start))

    def log_density(u):
        return jnp.sum(log_jacobian(u)) - energy(bounded(u)) / target.temperature

    def chain(key):
        jitter, warm, draw = jax.random.split(key, 3)
        adaptation = blackjax.window_adaptation(
            blackjax.nuts, log_density, adaptation_info_fn=get_filter_adapt_info_fn()
        )
        first = start + jax.random.uniform(jitter, start.shape, minval=-1, maxval=1)
        (state, parameters), _ = adaptation.run(warm, first, DRAWS)
        step = blackjax.nuts(log_density, **parameters).step

        def advance(state, key):
            state = step(key, state)[0]
            return state, bounded(state.position)

        return jax.lax.scan(advance, state, jax.random.split(draw, DRAWS))[1]

    # One compilation serves every chain. A vmap would make each wait for the longest trajectory of all.
    compiled, ess = jax.jit(chain), jax.jit(diagnostics.effective_sample_size)

    def run(seed):
        states = np.array([compiled(key) for key in jax.random.split(jax.random.key(seed), CHAINS)])
        if all(passes(coordinate) for coordinate in np.moveaxis(states, 2, 0)):
            return judged(target, seed, measure(states), ess)
        return Run(seed)

    return [run(seed) for seed in seeds]


PEERS = {"emcee": run_emcee, "NUTS": run_nuts}
