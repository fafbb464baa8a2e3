"""On a straight line with known noise, every posterior and pooled interval has a closed form."""

import numpy as np
import pytest
from ringdowns import traces
from scipy import stats

import mdreduce

LINE = """
from mdreduce import Model, Parameter

class Line(Model):
    parameters = {"slope": Parameter("y/time")}
    def initial(self, p): return [0.0]
    def drift(self, t, x, p): return [p["slope"]]
    def solve(self, time, p): return p["slope"] * time[:, None]
    def observe(self, t, x, p): return {"y": x[0]}
"""
TIME = np.linspace(0, 1, 30)
NOISE = 0.1
ONE_RUN_SD = NOISE / np.linalg.norm(TIME)


@pytest.fixture
def fit_line(tmp_path):
    (tmp_path / "line.py").write_text(LINE)

    def fit(slopes, **keys):
        noise = np.random.default_rng(0).normal(size=(len(slopes), len(TIME))) * NOISE
        noise -= np.outer(noise @ TIME / (TIME @ TIME), TIME)
        data = traces(TIME, {"time": "ps", "y": "nm"}, y=np.outer(slopes, TIME) + noise)
        constants = {"error_scale": NOISE}
        return mdreduce.fit(
            data,
            model="line.py:Line",
            observe="y",
            errors="gaussian",
            constants=constants,
            root=tmp_path,
            **keys,
        )

    return fit


def test_replicas_give_students_interval(fit_line):
    slopes = [2.0, 2.3, 1.8, 2.1]
    found = fit_line(slopes, method="mle")["slope"]
    expected = stats.ttest_1samp(slopes, 0).confidence_interval()
    assert (found["lower"], found["upper"]) == pytest.approx(expected, rel=1e-5)
    assert found["unit"] == "nm/ps"


def test_replicas_that_agree_by_chance_keep_their_own_errors(fit_line):
    found = fit_line([2.0] * 3, method="mle")["slope"]
    assert found["upper"] - 2 == pytest.approx(1.96 * ONE_RUN_SD / np.sqrt(3), rel=0.03)


def test_several_conditions_get_the_jackknife(tmp_path):
    (tmp_path / "line.py").write_text(LINE)
    slopes, noise = np.array([2.0, 2.3, 1.8, 2.1, 2.6, 1.7]), np.resize([NOISE, -NOISE], len(TIME))
    parts = [traces(TIME, y=np.outer(part, TIME) + noise) for part in (slopes[:3], slopes[3:])]
    keys = {"errors": "gaussian", "constants": {"error_scale": NOISE}, "method": "mle"}
    fit = mdreduce.fit(parts, model="line.py:Line", observe="y", root=tmp_path, **keys)
    assert fit["slope"]["sd"] == pytest.approx(stats.sem(slopes), rel=1e-4)
    assert fit.description["runs"][3] == "ensemble_2/run_0"


@pytest.mark.parametrize("pooling", ["shared", "replicas"])
def test_a_prior_in_other_units_counts_once(fit_line, pooling):
    prior = {"normal": {"mean": "21 angstrom/ps", "sigma": "50 m/s"}}
    fit = fit_line([2.0] * 4, priors={"slope": prior}, pooling=pooling)
    data, belief = 4 / ONE_RUN_SD**2, 1 / 0.05**2
    assert fit["slope"]["estimate"] == pytest.approx((2 * data + 2.1 * belief) / (data + belief), abs=1e-4)
    assert fit.metrics["problems"] == []


@pytest.mark.parametrize(
    ("prior", "density"),
    [
        ({"lognormal": {"median": 2.1, "sigma": 0.02}}, stats.lognorm(0.02, scale=2.1)),
        ({"uniform": {"lower": 1.99, "upper": 3}}, stats.uniform(1.99, 1.01)),
        ({"half_normal": {"sigma": 0.3}}, stats.halfnorm(scale=0.3)),
        ({"gamma": {"shape": 1600, "scale": 0.0013}}, stats.gamma(1600, scale=0.0013)),
        ({"student_t": {"nu": 3, "mean": 2.1, "sigma": 0.05}}, stats.t(3, 2.1, 0.05)),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else "",
)
def test_each_prior_gives_the_mode_in_unbounded_coordinates(fit_line, prior, density):
    grid = np.linspace(1.7, 2.3, 60001)
    jacobian = np.prod(
        [np.ones_like(grid), *(abs(grid - end) for end in density.support() if np.isfinite(end))], 0
    )
    mode = grid[np.argmax(density.pdf(grid) * stats.norm(2, ONE_RUN_SD).pdf(grid) * jacobian)]
    assert fit_line([2.0], priors={"slope": prior})["slope"]["estimate"] == pytest.approx(mode, abs=1e-4)


@pytest.mark.parametrize(
    "prior", [{"normal": {"mean": 2, "sigma": 0.005}}, {"uniform": {"lower": 0, "upper": 1.5}}], ids=str
)
def test_a_ruling_prior_is_no_result(fit_line, prior):
    fit = fit_line([2.0, 2.05, 1.95], priors={"slope": prior})
    assert any("slope is ruled by its prior" in problem for problem in fit.metrics["problems"])
