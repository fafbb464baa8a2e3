import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from screening.simulated import HEALTHY, as_traces, healthy_ensemble, heated, md_run, with_fault

from mdreduce import InputError, screen
from mdreduce.core.storage import read_table, write_table
from mdreduce.ensemble import apply_screening

ROWS = 1000


def runs(count, seed=0, **keys):
    rng = np.random.default_rng(seed)
    return [md_run(rng, ROWS, **keys) for _ in range(count)]


def statuses(traces, **keys):
    """Screening refuses an ensemble with no run left. Any other error fails the test."""
    try:
        return screen(traces, **keys).status.tolist()
    except InputError as error:
        assert str(error).startswith("No run is left after screening.")
        return ["drop"] * traces.sizes["run"]


@pytest.mark.parametrize("kind", HEALTHY)
def test_at_most_one_healthy_run_in_200_is_flagged(kind):
    found = [
        status
        for seed in range(150)
        for status in statuses(healthy_ensemble(kind, np.random.default_rng([9, seed])))
    ]
    assert np.mean(np.array(found) != "keep") <= 1 / 200


@pytest.mark.parametrize(("healthy", "atoms", "unit"), [(0, 1000, 1), (2, 10**5, 4e-21), (10, 1000, 600)])
@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("runaway", "blows up"),
        ("explosion", "blows up"),
        ("drift", "stops conserving energy"),
        ("melting", "melts"),
        ("freezing", "crystallises"),
        ("thermostatted_melting", "melts"),
    ],
)
def test_a_late_fault_is_cut_off_before_it_begins(fault, words, healthy, atoms, unit):
    first, *rest = runs(1 + healthy, atoms=atoms, unit=unit, thermostat=5 if "thermo" in fault else None)
    verdicts = screen(as_traces([with_fault(fault, first, 700), *rest]))
    assert verdicts.status.tolist() == ["trim"] + ["keep"] * healthy
    assert words in verdicts.reason[0] and verdicts.variable[0] in first
    assert 450 < verdicts.end[0] < 695


def test_several_faulty_runs_among_few():
    a, b, c, d, *rest = runs(7)
    faulty = [
        with_fault("melting", a, 100),
        with_fault("drift", b, 0),
        with_fault("hot", c, 0),
        with_fault("runaway", d, 900),
    ]
    assert statuses(as_traces(faulty + rest)) == ["drop"] * 3 + ["trim"] + ["keep"] * 3


def test_with_only_energy_and_velocity():
    a, b, c, *rest = runs(12, amplitude=3)
    stuck = c | {"velocity": np.ones(ROWS)}
    traces = as_traces([with_fault("runaway", a, 900), heated(b, np.full(ROWS, 8)), stuck, *rest])
    assert statuses(traces[["energy", "velocity"]]) == ["trim", "drop", "drop"] + ["keep"] * 9


def test_a_run_that_starts_elsewhere_is_no_outlier():
    first, *rest = runs(10, thermostat=5)
    warm = heated(first, 2 * np.exp(-np.arange(ROWS) / 400))
    assert set(statuses(as_traces([warm, *runs(1, seed=1, amplitude=100, thermostat=5), *rest]))) == {"keep"}


def test_what_every_run_does_at_once_is_meant_unless_it_explodes():
    verdicts = screen(as_traces([with_fault("melting", run, 300) for run in runs(3)]))
    assert set(verdicts.status) == {"keep"} and "taken as intended" in verdicts.reason[0]
    assert statuses(as_traces([with_fault("explosion", run, 800) for run in runs(3)])) == ["trim"] * 3


def test_slow_heating_before_a_crash_is_cut_off_too():
    run = heated(runs(1, thermostat=5)[0], 0.4 * np.clip(np.arange(ROWS) - 700, 0, None) / 300)
    run["temperature"][-1] = np.inf
    verdict = screen(as_traces([run])[["temperature"]]).iloc[0]
    assert verdict.status == "trim" and verdict.end < 700 and "not finite" in verdict.reason


def test_no_run_left_says_why():
    traces = as_traces([with_fault("melting", runs(1)[0], 200)])
    with pytest.raises(InputError, match=r"No run is left after screening\.\n  r0: melts"):
        screen(traces)
    assert statuses(traces, skip="phase") == statuses(traces, keep="r0") == ["keep"]


def test_forced_verdicts_apply_after_a_trip_through_csv(tmp_path):
    traces = as_traces(runs(3), step=0.1)
    verdicts = screen(traces, drop="r*", keep="r0", trim={"r2": [10.05, 20.05]})
    write_table(verdicts, tmp_path / "screening.csv")
    kept = apply_screening(traces, read_table(tmp_path / "screening.csv", text=["run", "reason"]))
    assert kept.energy.count("time").to_series().to_dict() == {"r0": ROWS, "r2": 100}
    with pytest.raises(InputError, match=r"screen\.drop: there is no run 'R1'\. Did you mean 'r1'"):
        screen(traces, drop="R1")


@settings(derandomize=True, max_examples=60, deadline=None)
@given(arrays(float, st.tuples(st.integers(1, 4), st.just(4), st.sampled_from([1, 17, 130]))))
@pytest.mark.filterwarnings("error")
def test_any_numbers_get_a_verdict_and_what_is_kept_is_finite(values):
    names = ["energy", "temperature", "kinetic_energy", "total_energy"]
    traces = as_traces([dict(zip(names, run, strict=True)) for run in values])
    # A run that is kept by force keeps the ensemble alive, so that every other verdict can be checked.
    spare = as_traces([dict.fromkeys(names, np.ones(values.shape[-1]))]).assign_coords(run=["spare"])
    verdicts = screen(xr.concat([traces, spare], "run"), keep="spare")
    for run, verdict in zip(values, verdicts[:-1].itertuples(), strict=True):
        assert verdict.status == "keep" or verdict.reason
        if verdict.status != "drop":
            assert 0 <= verdict.start <= verdict.end < run.shape[1]
            assert not np.isinf(run[:, int(verdict.start) : int(verdict.end) + 1]).any()


def test_the_energies_of_one_damped_particle_are_no_fault():
    time = np.linspace(0, 1, ROWS)
    total = np.exp(-0.5 * time)
    kinetic = total * np.cos(200 * time) ** 2
    run = {"kinetic_energy": kinetic, "potential_energy": total - kinetic, "total_energy": total}
    ensemble = [{name: scale * values for name, values in run.items()} for scale in (1, 1, 1, 1, 20)]
    assert statuses(as_traces(ensemble), skip="copy") == ["keep"] * 5
    assert statuses(as_traces([run])) == ["keep"]


def test_a_drift_in_every_run_is_excused_only_if_the_input_could_cause_it():
    traces = as_traces([with_fault("drift", run, 0) for run in runs(3)])
    assert statuses(traces) == ["keep"] * 3
    with pytest.raises(InputError, match="timestep may be too large"):
        screen(traces.assign_coords(thermostatted=("run", [0, 0, 0])))


def test_a_kick_that_every_run_gets_is_no_blow_up():
    kicked = [{"total_energy": run["total_energy"] + 4000 * (np.arange(ROWS) > 300)} for run in runs(3)]
    assert statuses(as_traces(kicked)) == ["keep"] * 3


def test_a_run_that_is_driven_too_hard_is_not_said_to_crystallise():
    run = with_fault("freezing", runs(1, amplitude=60)[0], 200)
    run["energy"] *= np.exp(-np.arange(ROWS) / 50)
    assert screen(as_traces([run, *runs(3, seed=1)])).reason[0].startswith("is driven hard enough")
