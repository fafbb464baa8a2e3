"""Small traces, verdicts and fits for the report's tests, made without fitting anything."""

from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from mdreduce.core.curves import Axis, Line, curve
from mdreduce.core.results import Fit

RATE, OMEGA = 0.0245, 1.382
AWKWARD = ["<script>alert(1)</script>", "$x_{ $", "=1+1", "_hidden", 'it\'s "q" run', "Прогон β"]


def run_names(runs):
    return [f"{index:02}" for index in range(runs)] if isinstance(runs, int) else runs


def make_traces(runs=4, rows=200, variable="energy"):
    """Healthy runs, but for the last, which blows up, and the last but one, which is hot."""
    names, rng = run_names(runs), np.random.default_rng(0)
    time = np.linspace(0, 100, rows)
    energy = 15 * np.exp(-2 * RATE * time) + rng.normal(0, 0.3, (len(names), rows))
    temperature = 0.3 + rng.normal(0, 0.005, energy.shape)
    verdicts = pd.DataFrame(
        {"run": names, "status": "keep", "reason": "", "start": 0.0, "end": 100.0, "variable": ""}
    )
    if len(names) > 2:
        energy[-1, -3:] = [1e3, 1e12, np.inf]
        temperature[-2] += 0.4
        verdicts.iloc[-1, 1:] = ["trim", f"{variable} blows up at 99 tau", 0.0, time[-4], variable]
        verdicts.iloc[-2, 1:] = ["drop", "its temperature is 0.7, not 0.3", np.nan, np.nan, "temperature"]
    variables = {
        variable: (("run", "time"), energy, {"units": "epsilon"}),
        "temperature": (("run", "time"), temperature, {"units": "epsilon/kB"}),
    }
    return xr.Dataset(variables, {"run": names, "time": ("time", time, {"units": "tau"})}), verdicts


def make_fit(runs=5, rows=300, variable="energy", problems=(), rate=RATE):
    """A ring-down whose runs are ever noisier, so that the last is the worst and the middle one typical."""
    names, rng = run_names(runs), np.random.default_rng(1)
    time = np.linspace(0, 150, rows)
    wave = np.exp(-RATE * time) * np.cos(OMEGA * time) + np.zeros((len(names), 1))
    variables = {}
    for name, mean, unit in [(variable, 15 * wave**2, "epsilon"), ("velocity", 0.2 * wave, "sigma/tau")]:
        noise = 0.05 * mean.max()
        md = mean + noise * np.linspace(0.5, 2, len(names))[:, None] * rng.normal(size=mean.shape)
        for suffix, values in {
            "": mean,
            "_lower": mean - 2 * noise,
            "_upper": mean + 2 * noise,
            "_md": md,
        }.items():
            variables[name + suffix] = (("run", "time"), values, {"units": unit})
    coords = {"run": names, "time": ("time", time, {"units": "tau"}), "held_out": ("run", [0] * len(names))}

    truths = {"decay_rate": (rate, 0.0007, "1/tau"), "omega": (OMEGA, 0.0009, "1/tau")}
    parameters = pd.DataFrame(
        [(name, at, sd, at - 2 * sd, at + 2 * sd, unit) for name, (at, sd, unit) in truths.items()],
        columns=["parameter", "estimate", "sd", "lower", "upper", "unit"],
    )
    alone = pd.DataFrame(
        [
            (run, name, rng.normal(at, 4 * sd), 4 * sd)
            for run in names
            for name, (at, sd, _) in truths.items()
        ],
        columns=["run", "parameter", "estimate", "sd"],
    ).eval("lower = estimate - 2 * sd\nupper = estimate + 2 * sd")
    posterior = {
        name: (("chain", "draw"), rng.normal(at, sd, (2, 500))) for name, (at, sd, _) in truths.items()
    }
    prior = {"decay_rate": (("chain", "draw"), rng.lognormal(np.log(0.02), 1, (1, 2000)))}

    errors = np.linspace(0.2, 0.3, len(names)) * rate / RATE
    scores = xr.Dataset({"free_running": ("case", errors)}, {"case": names})

    frequency = np.linspace(0, 5, 100)
    power = 1 / ((frequency - OMEGA) ** 2 + RATE**2)
    lines = {
        "md": Line("MD", power * rng.lognormal(0, 0.2, 100), style="points"),
        "model": Line(f"{variable} model", power, (power / 2, power * 2)),
    }
    axes = Axis("frequency", "1/tau"), Axis(f"power of {variable}", "sigma^2/tau", "log")
    description = {
        "model": "ringing",
        "summary": "One damped mode.",
        "convention": "Velocity decays as exp(−decay_rate·t).",
        "headline": list(truths),
        "ensembles": ["bar"],
        "observed": [variable],
        "validated": ["velocity"],
        "runs": names,
        "holdout": [],
        "likelihood": "trajectory",
        "errors": "thermal",
        "kernel": [],
        "stride": 1,
        "method": "map",
        "pooling": "replicas",
        "methods": "Each run was fitted alone, and the estimates pooled.",
        "notes": {"velocity": "The sign comes from the first period."},
        "priors": {"decay_rate": "lognormal(median 0.02, sigma 1)"},
        "inputs": {},
        "config": {"model": "ringing", "observe": [variable]},
        "versions": {"mdreduce": "0.1.0"},
    }
    metrics = {
        "nll": 12.5,
        "problems": list(problems),
        "warnings": list(problems),
        "overconfidence": {"decay_rate": 0.93},
        "velocity_r2": 0.7,
        "r2": {variable: 0.9, "velocity": 0.7},
        "band_coverage": {variable: 0.94, "velocity": 0.95},
    }
    return Fit(
        parameters=parameters,
        runs=alone,
        metrics=metrics,
        description=description,
        prediction=xr.Dataset(variables, coords),
        groups={"posterior": xr.Dataset(posterior), "prior": xr.Dataset(prior), "scores": scores},
        curves={"spectrum": curve("spectrum", "The spectrum.", frequency, axes, lines, chosen=OMEGA)},
    )


def with_blanks(fit, *names):
    """The fit with these quantities withheld, and with a direct estimate of the rate."""
    for table in (fit.parameters, fit.runs):
        table.loc[table["parameter"].isin(names), ["estimate", "sd", "lower", "upper"]] = np.nan
    if not fit.metrics["problems"]:
        fit.metrics["withheld"] = {name: f"The runs are too short to show {name}." for name in names}
    direct = {"estimate": 0.0251, "lower": 0.0221, "upper": 0.0281, "method": "the envelope's slope"}
    fit.metrics["direct"] = {"decay_rate": direct, "omega": dict.fromkeys(direct)}
    return fit


def with_one_figure(fit):
    """The fit without all that is drawn but its observed variable, for tests that need not wait."""
    description = fit.description | {"validated": []}
    return replace(fit, description=description, curves={}, runs=fit.runs[:0], groups={})
