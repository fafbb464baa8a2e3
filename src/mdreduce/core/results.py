"""A finished fit, in memory and on disk. Opening one does not import JAX."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict

import pandas as pd
import xarray as xr

from mdreduce.core.errors import InputError
from mdreduce.core.ownership import writing_into
from mdreduce.core.storage import FORMAT_VERSION, write_table

INTERVAL = ["estimate", "sd", "lower", "upper"]
FILES = ("fit.nc", "prediction.nc", "parameters.csv", "runs.csv", "metrics.json")


class Metrics(TypedDict, total=False):
    """Scores and checks, as docs/results.md explains. A fit from an earlier release may lack some."""

    problems: list[str]
    withheld: dict[str, str]
    warnings: list[str]
    stopped_at: dict[str, float]
    direct: dict[str, dict[str, Any]]
    nll: float
    overconfidence: dict[str, float]
    velocity_r2: float | None
    r2: dict[str, float | None]
    holdout_r2: dict[str, float | None]
    band_coverage: dict[str, float | None]
    unscreened: dict[str, dict[str, float]]
    rhat_max: float
    ess_min: float
    divergences: int


class Description(TypedDict, total=False):
    """The config, the versions, the inputs, and what each automatic choice came to."""

    model: str
    model_source: str
    summary: str
    convention: str
    options: dict[str, Any]
    ensembles: list[str]
    observed: list[str]
    validated: list[str]
    runs: list[str]
    holdout: list[str]
    headline: list[str]
    fitted: list[str]
    held: list[str]
    likelihood: str
    errors: str
    kernel: list[str]
    stride: int
    root_scale: list[str]
    method: str
    pooling: str
    methods: str
    notes: dict[str, str]
    priors: dict[str, str]
    units: dict[str, str]
    scales: dict[str, float]
    periods: dict[str, list[float]]
    origin: float
    kT_measured: bool
    unit_style: str
    inputs: dict[str, dict[str, dict[str, str]]]
    config: dict[str, Any]
    versions: dict[str, str]


@dataclass(frozen=True, repr=False)
class Fit:
    parameters: pd.DataFrame
    """parameter, estimate, sd, lower, upper, unit; the interval holds 95%. What is no result is NaN."""
    runs: pd.DataFrame
    """run, parameter, estimate, sd, lower, upper, from each run alone."""
    metrics: Metrics
    description: Description
    prediction: xr.Dataset
    """NAME, NAME_lower, NAME_upper and NAME_md on (run, time), for each observed and validated variable."""
    groups: dict[str, xr.Dataset]
    """ArviZ's groups, `values` (what each run was predicted with), `scores` and any `networks`."""
    curves: dict[str, xr.Dataset]
    """Diagnostics, ready to draw: see `mdreduce.core.curves`."""
    model_folders: tuple[Path, ...] = ()
    """Where the file of a user's own model may be. It is not stored."""

    def __getitem__(self, parameter: str) -> pd.Series:
        return self.parameters.set_index("parameter").loc[parameter]

    def __repr__(self) -> str:
        about = self.description
        title = f"{about['model']} fitted to {', '.join(about['observed'])} of {len(about['runs'])} runs"
        intervals = ", 95% intervals" if len(self.parameters) else ""
        lines = [f"{title}: {about['errors']} errors, {about['method']}{intervals}"]
        if self.metrics["problems"]:
            lines.append("NOT A RESULT. metrics['stopped_at'] has the numbers at which the fit stopped.")
        lines += [f"Warning: {warning}" for warning in self.metrics["warnings"]]
        table = self.parameters.to_string(index=False, float_format="{:.5g}".format, na_rep="")
        lines.append(table if len(self.parameters) else about["methods"])
        return "\n".join([*lines, about["convention"]]).strip()

    def save(self, folder: str | Path) -> None:
        """Write each of `FILES` into the folder, unless one would replace a file of the user's."""
        record = {
            "format_version": FORMAT_VERSION,
            "config": json.dumps(self.description["config"]),
            "versions": json.dumps(self.description["versions"]),
            "description": json.dumps(self.description),
            "metrics": json.dumps(self.metrics),
            "curves": json.dumps(list(self.curves)),
        }
        nodes = {
            "/": xr.Dataset(attrs=record),
            **self.groups,
            "parameters": _as_dataset(self.parameters),
            "runs": _as_dataset(self.runs),
            **{f"curve_{index}": curve for index, curve in enumerate(self.curves.values())},
        }
        prediction = self.prediction.assign_attrs(format_version=FORMAT_VERSION)
        metrics = json.dumps(self.metrics, indent=2, allow_nan=False) + "\n"
        with writing_into(folder) as scratch:
            xr.DataTree.from_dict(nodes).to_netcdf(scratch / "fit.nc", engine="netcdf4")
            prediction.to_netcdf(scratch / "prediction.nc", engine="netcdf4")
            write_table(self.parameters, scratch / "parameters.csv")
            write_table(self.runs, scratch / "runs.csv")
            (scratch / "metrics.json").write_text(metrics, encoding="utf-8")


def load_fit(path: str | Path) -> Fit:
    """The fit stored in a folder such as results/fits/ringdown, given the folder or its fit.nc."""
    folder = Path(path).parent if Path(path).name == "fit.nc" else Path(path)
    options: dict[str, Any] = {"engine": "netcdf4", "decode_times": False, "decode_timedelta": False}
    try:
        with xr.open_datatree(folder / "fit.nc", **options) as tree:
            record = tree.attrs
            groups = {name: node.to_dataset().load() for name, node in tree.children.items()}
        prediction = xr.load_dataset(folder / "prediction.nc", **options)
        version = record["format_version"]
    except (OSError, KeyError) as error:
        raise InputError(
            f"{folder} holds no whole fit ({error}). Give a folder under results/fits."
        ) from None
    if version > FORMAT_VERSION:
        raise InputError(f"{folder} has format version {version}, from a later mdreduce. Upgrade to open it.")
    curves = {name: groups.pop(f"curve_{index}") for index, name in enumerate(json.loads(record["curves"]))}
    return Fit(
        parameters=groups.pop("parameters").to_dataframe().reset_index(drop=True),
        runs=groups.pop("runs").to_dataframe().reset_index(drop=True),
        metrics=json.loads(record["metrics"]),
        description=json.loads(record["description"]),
        prediction=prediction,
        groups=groups,
        curves=curves,
        # The study is one of the folders above, unless the config sends its results elsewhere.
        model_folders=(folder.resolve(), *folder.resolve().parents),
    )


def _as_dataset(table: pd.DataFrame) -> xr.Dataset:
    return xr.Dataset(
        {name: ("row", table[name].to_numpy(float if name in INTERVAL else str)) for name in table.columns}
    )
