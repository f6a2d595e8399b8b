"""SciPy as scripts call it, on both routes."""

import numpy as np
import pytest
import scipy
from scipy import integrate, interpolate, sparse, special, stats
from scipy.spatial import distance
from scipy.special import j0, logsumexp
from scipy.stats import multivariate_normal, norm

import fastmh
from fastmh.compiler.capture import Capture
from fastmh.compiler.fingerprint import fingerprint_captured
from fastmh.compiler.scipy.table import supported
from tests.compiler.routes import compile_by
from tests.compiler.scipy.compare import ROUTES, assert_like_python, assert_right_gradient, in_batches

STATES = np.random.default_rng(0).uniform(-1, 1, (8, 3))
GRID, COUNTS, POINTS = np.linspace(0, 2, 12), np.array([0, 1, 3, 2]), np.array([0.1, 0.5, 1.7])
COVARIANCE = np.eye(3) + 0.5
PRIOR, NORMAL, LOGPDF = stats.gamma(3, scale=2), multivariate_normal([1, 0, 2], COVARIANCE), norm(1, 2).logpdf
PRIORS = {"a": norm(), "b": stats.uniform(-3, 9), "c": stats.t(df=[4, 5])}
SHARES = stats.dirichlet([1, 2, 3])
RAGGED = sparse.coo_array(([1, 2, 3, 4, 5], ([0, 0, 0, 3, 2], [0, 2, 2, 1, 0])), shape=(4, 3))
MATRIX = sparse.csc_matrix(RAGGED)


def distributions(x):
    inside = scipy.stats.poisson(mu=np.exp(x[0] * POINTS[0])).logpmf(COUNTS).sum() + stats.t(4).logsf(x[1])
    keywords = norm.logpdf(COUNTS, scale=np.exp(x[1]), loc=x[0]).sum() + norm.cdf([x[0], x[1]], (1, 2)).sum()
    return inside + keywords + PRIOR.pdf(np.exp(x[2])) + LOGPDF(x[0]) + j0(x).sum()


def multivariate(x):
    normal = multivariate_normal.logpdf(x, cov=COVARIANCE) + NORMAL.pdf(x)
    rows = multivariate_normal(mean=x, cov=np.exp(x[0])).logpdf(np.outer(COUNTS, POINTS))[2]
    return normal + rows + stats.dirichlet.logpdf(POINTS[:2], np.exp(x)) + SHARES.pdf(special.softmax(x))


def exponentials(x):
    table = np.outer(x, POINTS)
    return logsumexp(900 * x, b=POINTS) + logsumexp(table, axis=1)[2] + special.log_softmax(table, 0)[1, 2]


def distances(x):
    points = np.outer(x, POINTS) + COVARIANCE
    square = distance.squareform(distance.pdist(points, metric="cityblock"))
    pairs = distance.pdist(points)[1] + distance.cdist(points, COVARIANCE, "sqeuclidean")[2, 1]
    return (
        square[2, 0]
        + pairs
        + distance.cdist(points, points, "chebyshev")[0, 1]
        + distance.euclidean(x, POINTS)
    )


def sparse_products(x):
    vectors = (RAGGED @ x) @ RAGGED @ x + (RAGGED.T @ (MATRIX * x))[2] + MATRIX.dot(x)[3] * RAGGED.shape[0]
    return vectors + (RAGGED @ np.outer(x, x + 1))[0, 1]


def sampled_integrals(x):
    y = np.sin(GRID * x[0])
    running = integrate.cumulative_trapezoid(y, GRID, initial=0)[4]
    return running + integrate.trapezoid(y, dx=x[1]) + integrate.simpson(y, x=GRID**2)


def tables_of_the_state(x):
    y = np.exp(GRID * x[1])
    made = interpolate.interp1d(GRID[::-1], y, fill_value="extrapolate")(POINTS + 1).sum()
    return made + np.interp(POINTS, GRID, y)[1] + np.interp(3 * x[0], GRID, y, left=3, right=0)


def priors_in_a_dict(x):
    return sum(prior.logpdf(x[:2]).sum() for prior in PRIORS.values()) * PRIOR.mean()


def imported_inside(x):
    from scipy.stats import truncnorm

    return truncnorm.logpdf(x, **{"a": -2, "b": np.inf}).sum() * norm.ppf(0.975)


def splines_of_the_state(x):
    y = np.sin(GRID * x[0])
    return interpolate.CubicSpline(GRID, y)(POINTS).sum() + interpolate.interp1d(GRID, y, "cubic")(x[1] ** 2)


def covariance_of_the_state(x):
    kernel = np.exp(x[0] - np.subtract.outer(GRID, GRID) ** 2 * np.exp(x[1])) + np.eye(12)
    rows = multivariate_normal(x, COVARIANCE * np.exp(x[2])).logpdf(np.outer(COUNTS, POINTS))
    return multivariate_normal.logpdf(GRID, cov=kernel) + rows.sum()


def long_arrays(x):
    t = np.linspace(0.1, 1.9, 40)
    y = np.sin(t * x[0]) + x[1]
    densities = stats.t.logpdf(t, 4, y, np.exp(x[2])) + stats.poisson.logpmf(np.arange(40), np.exp(y))
    tables = np.interp(1 + np.tanh(y), GRID, GRID**2) + interpolate.interp1d(t, y)(t[::-1])
    sums = logsumexp(np.outer(y, x), axis=1) + distance.cdist(np.outer(y, x), COVARIANCE)[:, 1]
    chain = sparse.diags_array([np.arange(38.0)], offsets=[2]).tocsr()
    return np.sum(densities + tables + sums) + y @ chain @ y + distance.pdist(np.outer(t, x)).sum()


def sparse_algebra(x):
    return x @ (2 * RAGGED.T @ RAGGED + sparse.eye_array(3)) @ x + RAGGED.toarray()[0] @ x


BOTH = [
    distributions,
    multivariate,
    exponentials,
    distances,
    sparse_products,
    sampled_integrals,
    tables_of_the_state,
]


@pytest.mark.parametrize(
    "function",
    [
        *BOTH,
        priors_in_a_dict,
        imported_inside,
        splines_of_the_state,
        sparse_algebra,
        covariance_of_the_state,
        long_arrays,
    ],
)
def test_recorded(function):
    assert_right_gradient(function, STATES, assert_like_python("recorded", function, STATES))


@pytest.mark.parametrize("function", BOTH)
def test_in_numba(function):
    assert_like_python("numba", function, STATES)


def test_exponentials_at_their_edges():
    def function(x):
        return np.array([logsumexp(x), logsumexp(x, b=[1, 0, 2]), *special.softmax(x)])

    inf = np.inf
    states = [[0, 1, 2], [-inf, -inf, -inf], [-inf, 1, 800], [0, inf, 1], [np.nan, 0, 1], [-900, -901, -inf]]
    assert_like_python("recorded", function, states)


def test_a_sum_of_distances_between_the_same_points_has_a_gradient():
    def function(x):
        points = x[:, None] * POINTS
        return np.exp(-distance.cdist(points, points)).sum()

    assert_right_gradient(function, STATES)


WAVE = np.cos(np.pi * GRID)
INTERPOLATORS = [
    interpolate.interp1d(GRID, WAVE, bounds_error=False, fill_value=(-3, 4)),
    interpolate.interp1d(GRID[::-1], WAVE, "quadratic", fill_value="extrapolate"),
    interpolate.interp1d(GRID, WAVE, "cubic", bounds_error=False),
    interpolate.CubicSpline(GRID, WAVE),
    interpolate.CubicSpline(GRID, WAVE, bc_type="periodic"),
    interpolate.PchipInterpolator(GRID, WAVE, extrapolate=False),
    interpolate.Akima1DInterpolator(GRID, WAVE).antiderivative(),
    interpolate.make_interp_spline(GRID, WAVE, 5),
    *(interpolate.UnivariateSpline(GRID, WAVE, s=0.01, ext=ext) for ext in (0, 1, 3)),
]


@pytest.mark.parametrize("route", ROUTES)
def test_interpolators_within_and_beyond_their_range(route):
    points = np.array([0.3, -0.7, 0, GRID[3], 1.99, 2, 2.4, np.nan, 1.1, 0.01, 1.2, 1.3])
    for interpolator in INTERPOLATORS:
        assert_like_python(route, lambda x, f=interpolator: f(x) + f(x[0]), [points, points[::-1]])


@pytest.mark.parametrize("route", ROUTES)
def test_splev_and_counting(route):
    tck = interpolate.splrep(GRID, WAVE)

    def function(x):
        ends = interpolate.splev(x, tck, ext=1) + interpolate.splev(x, tck, ext=3)
        return ends + interpolate.splev(x[0], tck) + special.factorial(x) + special.comb(2, x)

    assert_like_python(route, function, [[0.3, 0, 2], [-0.5, 2.5, 1]])


def test_an_uneven_table_with_a_step_and_an_infinite_value():
    points, table = np.array([0, 0.1, 1, 1, 1.2, 5, 9]), np.array([-np.inf, 1, 2, 3, 4, -np.inf, -np.inf])
    states = np.random.default_rng(0).permuted(
        [[-1, 0, 0.05, 0.1, 0.5, 1, 1.1, 3, 7, 9, 10, np.nan]] * 8, axis=1
    )
    assert_like_python("numba", lambda x: np.interp(x, points, table, right=2), states)


def test_a_grid():
    values = np.outer(WAVE, POINTS**2)
    grids = [
        interpolate.RegularGridInterpolator((GRID, POINTS[::-1]), values, bounds_error=False, fill_value=fill)
        for fill in (None, 7)
    ]
    for grid in grids:
        states = [[0.3, 0.4], [2, 1.7], [0, 0.1], [-1, 1], [1, 2], [np.nan, 3]]
        assert_like_python("numba", lambda x, f=grid: f(x) + f((x[0], x[1])) + f((x, x)), states)


def test_beyond_a_range_that_scipy_guards_there_is_no_value():
    table = interpolate.interp1d(GRID, WAVE)
    assert np.isnan(in_batches(compile_by("recorded", lambda x: table(x[0]), np.ones(1)), [[2.1]])).all()
    with pytest.raises(ValueError, match="outside the range"):
        in_batches(compile_by("numba", lambda x: table(x[0]), np.ones(1)), [[2.1]])


def test_a_long_table_is_searched():
    spline = interpolate.CubicSpline(np.linspace(-1, 1, 5000), np.linspace(-1, 1, 5000) ** 2)
    result = fastmh.sample(lambda x: spline(x).sum(), np.zeros(2), draws=20, warmup=20, rng=1)
    assert result.info["route"] == "numba"
    assert np.allclose(result.energy, (result.states**2).sum(-1))


OBJECTS = {
    "frozen": (lambda k: stats.gamma(k, scale=[1, 2, 3]), lambda x, f: f.logpdf(x * x).sum()),
    "method": (lambda k: stats.norm(scale=k).logpdf, lambda x, f: f(x[0])),
    "normal": (lambda k: multivariate_normal(cov=COVARIANCE * k), lambda x, f: f.logpdf(x)),
    "spline": (lambda k: interpolate.CubicSpline(GRID, WAVE * k), lambda x, f: f(x[0])),
    "line": (lambda k: interpolate.interp1d(GRID - 1, WAVE * k), lambda x, f: f(x[0])),
    "sparse": (lambda k: RAGGED * k, lambda x, f: (f @ x)[0]),
}


@pytest.mark.parametrize("name", OBJECTS)
def test_an_objects_numbers_are_data(name):
    make, function = OBJECTS[name]
    captures = [Capture(function, (make(k),)) for k in (2.0, 2.0, 3.0)]
    first, same, other = (fingerprint_captured(each.args, frozenset()) for each in captures)
    assert first == same != other
    assert len({each.key for each in captures}) == 1
    for route in ROUTES:
        for k in (2.0, 3.0):
            found = in_batches(compile_by(route, function, STATES[0], (make(k),)), STATES)
            assert np.allclose(found, [function(x, make(k)) for x in STATES])


def test_a_store_notices_a_spline_that_was_changed_in_place(tmp_path):
    spline = interpolate.CubicSpline(GRID, GRID**2)
    options = {"draws": 20, "warmup": 20, "rng": 1, "store": tmp_path / "run"}
    fastmh.sample(lambda x: spline(x[0]), np.zeros(1), **options)
    spline.c *= 2
    with pytest.raises(Exception, match="target has changed"):
        fastmh.sample(lambda x: spline(x[0]), np.zeros(1), **options)


def test_the_manual_lists_the_table(request):
    manual = (request.config.rootpath / "docs" / "scipy.md").read_text()
    assert [path for path in supported() if f"`{path.rpartition('.')[2]}`" not in manual] == []


def test_other_functions_import_no_distributions(tmp_path):
    from tests.processes import output_of, start

    script = tmp_path / "script.py"
    script.write_text(
        "import sys, fastmh\nfrom scipy.special import j0\nfrom fastmh.compiler.capture import Capture\n"
        "Capture(lambda x: j0(x))\nprint('scipy.stats' in sys.modules)"
    )
    assert output_of(start(script)) == "False"
