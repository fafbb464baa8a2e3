import numpy as np
import pytest
from screening.simulated import as_traces, correlated, md_run, ring_down

from mdreduce import screen

ROWS = 600
STEPS = np.arange(ROWS)


def verdicts_on(values, period=None, **keys):
    traces = as_traces([{"y": one} for one in values])
    traces["y"].attrs |= {"period": period} if period else {}
    return screen(traces, **keys)


def noisy(curve, runs=4, noise=0.02):
    return curve + noise * np.random.default_rng(0).normal(size=(runs, ROWS))


@pytest.mark.parametrize("wild", [[60], [-1e9], [60, 61, 59], [30, -50], [60, 20]])
@pytest.mark.parametrize("curve", [0, np.exp(-STEPS / 50), np.exp(-STEPS / 200) * np.cos(STEPS / 5)])
@pytest.mark.parametrize("spoilt", [1, 4])
def test_wild_first_rows_are_cut_off_and_nothing_else(wild, curve, spoilt):
    values = noisy(curve)
    values[:spoilt, : len(wild)] = wild
    verdicts = verdicts_on(values)
    assert verdicts.start.tolist() == [len(wild)] * spoilt + [0] * (4 - spoilt)
    assert set(verdicts.end) == {ROWS - 1} and "wild first row" in verdicts.reason[0]


@pytest.mark.parametrize("noise", [0, 1e-4, 0.02])
@pytest.mark.parametrize("rate", [0.1, 0.5, 1, 2])
@pytest.mark.parametrize("omega", [0, 1, 2.5])
def test_a_fast_decay_keeps_its_start(rate, omega, noise):
    verdicts = verdicts_on(noisy(np.exp(-rate * STEPS) * np.cos(omega * STEPS), noise=noise), skip="copy")
    assert set(verdicts.status) == {"keep"}


def test_a_wild_temperature_does_not_cost_a_ring_down_its_start():
    run = md_run(np.random.default_rng(0), ROWS)
    run["temperature"][0] *= 2
    assert screen(as_traces([run])).status[0] == "keep"


@pytest.mark.parametrize("onset", [60, 400])
def test_a_ring_down_that_ends_about_another_centre_is_dropped(onset):
    rng = np.random.default_rng(0)
    values = [ring_down(rng, ROWS, 30, period=15, lifetime=1) for _ in range(8)]
    values[2] += 5 * (onset < STEPS)
    # One that was offset from its first row is no fault.
    values[5] += 5
    verdicts = verdicts_on(values)
    assert verdicts.query("status != 'keep'").run.tolist() == ["r2"]
    assert "is changed for good: y settles about" in verdicts.reason[2]


def test_energy_stored_in_a_defect_shows_whatever_variable_is_loaded():
    rng = np.random.default_rng(0)
    runs = [md_run(rng, 2000, amplitude=40) for _ in range(10)]
    # At constant total energy, the defect takes half of its energy from the kinetic energy.
    taken = 25.0 * (np.arange(2000) > 200)
    runs[3]["potential_energy"] += taken
    runs[3]["kinetic_energy"] -= taken
    verdicts = screen(as_traces(runs).drop_vars(["energy", "temperature"]))
    assert verdicts.query("status != 'keep'").run.tolist() == ["r3"]
    assert "above the other runs' at the same temperature" in verdicts.reason[3]


def test_the_only_run_to_hop_to_another_well_is_kept():
    rng = np.random.default_rng(0)
    values = [0.1 * correlated(rng, ROWS, 3) - 1 for _ in range(10)]
    values[4] += 2 * (STEPS > 150)
    assert set(verdicts_on(values).status) == {"keep"}


def test_a_wrap_is_no_jump():
    rng = np.random.default_rng(0)
    early, late = (
        180 + 0.1 * correlated(rng, ROWS, 3) + np.where(row > STEPS, -1, 1) for row in (1, ROWS - 1)
    )
    wrapped = (np.array([early, late]) + 180) % 360 - 180
    assert verdicts_on(wrapped).status.tolist() == ["trim", "trim"]
    assert verdicts_on(wrapped, period=360).status.tolist() == ["keep", "keep"]
