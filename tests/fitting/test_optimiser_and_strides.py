"""The optimiser against closed forms, and the choice of a stride."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import lfilter
from sde.processes import likelihood_of

from mdreduce import Model, Parameter
from mdreduce.core import strides
from mdreduce.core.strides import Trial
from mdreduce.inference.objective import Objective
from mdreduce.inference.optimise import minimise
from mdreduce.inference.sweep import Sweep
from mdreduce.likelihoods.stationary import Stationary
from mdreduce.likelihoods.trajectory import Trajectory
from mdreduce.likelihoods.transition import Transition
from mdreduce.models.bound import bind
from mdreduce.models.builtin.langevin import Langevin
from mdreduce.models.setting import Setting, Trace


class Parabola(Model):
    parameters = dict.fromkeys("abc", Parameter("1"))

    def initial(self, p):
        return [0.0]

    def drift(self, t, x, p):
        return x

    def solve(self, time, p):
        return 0 * time[:, None]

    def observe(self, t, x, p):
        return {"y": p["a"] * t**2 + p["b"] * t + p["c"]}


def test_the_optimum_and_covariance_over_study_conditions_and_runs_are_the_dense_ones():
    time, conditions = np.linspace(0, 1, 20), np.array([0, 1, 2, 0, 1, 1])
    values = np.random.default_rng(0).normal(size=(6, 20))
    runs = [Trace(str(i), time, {"y": y}) for i, y in enumerate(values)]
    model = bind(Parabola, Setting(runs, ["y"], constants={"error_scale": 1.0}))
    likelihood = Trajectory(model, [Stationary("y", 1.0)])
    starts = {name: np.ones(6) for name in likelihood.parameters}
    rows = likelihood.rows(runs)
    objective = Objective(likelihood, rows, starts, {}, [])
    mask = objective.coordinates.mask
    problem = objective.together(rows, starts, mask(["c"]), mask(["b"]), conditions)
    optimum = minimise(problem, problem.start)

    design = np.c_[
        np.tile(time**2, 6),
        np.kron(np.eye(3)[conditions], time[:, None]),
        np.kron(np.eye(6), np.ones((20, 1))),
    ]
    best, dense = np.linalg.lstsq(design, values.ravel())[0], np.linalg.inv(design.T @ design)
    assert optimum.converged.all()
    for run, covariance in enumerate(optimum.whitening.covariance(problem)[0]):
        own = [0, 1 + conditions[run], 4 + run]
        np.testing.assert_allclose(optimum.u[0, run], best[own], atol=1e-6)
        np.testing.assert_allclose(covariance, dense[np.ix_(own, own)], atol=1e-6)


@settings(derandomize=True, max_examples=50)
@given(first_adequate=st.integers(1, 300), longest=st.integers(1, 200))
def test_the_shortest_adequate_stride_is_chosen_or_else_the_longest(first_adequate, longest):
    def attempt(stride, _=None):
        return Trial(stride, stride >= first_adequate)

    chosen = strides.choose(strides.sweep(attempt(1), attempt, strides.up_to(longest))).stride
    assert min(first_adequate, longest) <= chosen <= min(2 * first_adequate, longest)


def test_a_plateau_counts_although_no_stride_is_adequate():
    estimates, sd = [5.0, 2.0, 1.0, 1.02, 0.97], [0.01, 0.02, 0.03, 0.06, 0.1]
    trials = [
        Trial(2**i, False, None, np.r_[e], np.r_[s])
        for i, (e, s) in enumerate(zip(estimates, sd, strict=True))
    ]
    assert strides.choose(trials).stride == 4
    assert strides.plateau(trials[:3]) is None


@pytest.mark.parametrize("smooth", [False, True])
def test_the_sweep_steps_over_rows_only_where_they_are_smoother_than_the_sde(smooth):
    poles = [0.97, 0.6] if smooth else [0.97]
    velocity = lfilter([1], np.poly(poles), np.random.default_rng(0).normal(size=40_000))
    likelihood, _ = likelihood_of(Transition, Langevin, np.arange(40_000.0), {"velocity": velocity})
    model, (run,) = likelihood.model, likelihood.model.setting.runs
    start = model.complete(model.guesses(run)[0], run)
    sweep = Sweep(likelihood, {name: np.r_[value] for name, value in start.items()}, [], ["friction"])
    chosen = strides.choose(sweep.climb(sweep.fit(1, start), start, past_a_period=True))
    assert chosen.stride > 5 if smooth else chosen.stride == 1
    assert chosen.estimates[0] == pytest.approx(-np.log(0.97), rel=0.2)
