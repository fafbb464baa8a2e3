"""Estimates and 95% intervals in the user's units, for fitted and derived quantities alike."""

from collections.abc import Mapping

import jax
import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import ndtr, stdtrit

from mdreduce.core.results import INTERVAL
from mdreduce.inference.coordinates import Axis
from mdreduce.inference.estimate import Estimate
from mdreduce.inference.pool import UPPER, Pooled

DRAWS = 4000
STEP = 1e-6


class Summary:
    def __init__(self, found: Estimate) -> None:
        self.found, self.coordinates = found, found.objective.coordinates
        self.model = model = found.objective.likelihood.model
        self.specs = {
            **dict(zip(self.coordinates.names, self.coordinates.specs, strict=True)),
            **model.derived,
        }
        order = [*model.headline, *self.specs]
        self.names = sorted(self.specs, key=order.index)
        self.held = found.optimum.problem.cases.held
        self.typical = {name: np.array([values.mean()]) for name, values in self.held.items()}
        self._derive = jax.jit(jax.vmap(lambda p: dict(model.derive(p))))
        one_value = (found.scheme != "scatter") & ~found.per_run | (len(found.u) == 1)
        angles = [
            name
            for name, alike in zip(self.coordinates.names, one_value, strict=True)
            if not alike and self.specs[name].circular
        ]
        self.pooled_names = [name for name in self.names if name not in angles]

    def quantities(self, u: np.ndarray, held: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Every quantity at u (..., R, P), given each run's held values (R,)."""
        values = self.coordinates.values(u)
        if not self.model.derived:
            return values
        flat = {name: np.broadcast_to(v, u.shape[:-1]).ravel() for name, v in {**held, **values}.items()}
        return values | {
            name: np.reshape(v, u.shape[:-1]) for name, v in jax.device_get(self._derive(flat)).items()
        }

    def intervals(
        self, u: np.ndarray, covariance: np.ndarray, freedom: np.ndarray, held: Mapping[str, np.ndarray]
    ) -> dict[str, np.ndarray]:
        """Each quantity's (R, 4) estimate, sd, lower and upper, symmetric in its coordinate."""
        size = u.shape[1]
        nearby = self.quantities(u + STEP * np.r_[np.zeros((1, size)), np.eye(size)][:, None], held)
        axes = dict(zip(self.coordinates.names, self.coordinates.axes, strict=True))
        found = {}
        for name, values in nearby.items():
            least = self.specs[name].minimum
            bounded = least is not None and np.all(values > least)
            axis = axes.get(name, Axis(least) if bounded and least is not None else Axis())
            if name in axes:
                index = self.coordinates.names.index(name)
                centre, gradient = u[:, index], np.broadcast_to(np.eye(size)[index], u.shape)
            else:
                centre, *moved = axis.coordinate(values)
                gradient = (np.array(moved) - centre).T / STEP
            sd = np.sqrt(np.einsum("ri,rij,rj->r", gradient, covariance, gradient))
            reach = sd * stdtrit(np.where(gradient != 0, freedom, 1e6).min(axis=1), UPPER)
            edges = axis.value(centre - reach), axis.value(centre + reach)
            found[name] = np.stack([values[0], sd * np.exp(axis.log_slope(centre)), *edges], axis=1)
        return found

    def pooled_intervals(self, pooled: Pooled) -> dict[str, np.ndarray]:
        found = self.intervals(
            pooled.centre[None], pooled.covariance[None], pooled.freedom[None], self.typical
        )
        return {name: found[name][0] for name in self.pooled_names}

    @property
    def _draws_are_pooled(self) -> bool:
        return self.found.draws is not None and (self.found.scheme == "shared" or len(self.found.u) == 1)

    def posterior(self, seed: int) -> xr.Dataset:
        """NUTS's own draws where they are of the pooled quantity, else draws of the interval's t."""
        pooled, draws = self.found.pooled, self.found.draws
        shape = (1, DRAWS) if draws is None else draws.u.shape[:2]
        sd = np.sqrt(np.diag(pooled.covariance))
        correlation = pooled.covariance / np.outer(sd, sd)
        normal = np.random.default_rng(seed).multivariate_normal(
            0 * sd, correlation, shape, check_valid="ignore"
        )
        u = pooled.centre + sd * stdtrit(pooled.freedom, ndtr(normal))
        if draws is not None and self._draws_are_pooled:
            u = np.where(self.found.per_run & (len(self.found.u) > 1), u, draws.u[:, :, 0])
        found = self.quantities(u[:, :, None], self.typical)
        variables: dict[str, tuple] = {
            name: (("chain", "draw"), found[name][..., 0], {"units": self.unit(name)})
            for name in self.pooled_names
        }
        coords: dict[str, object] = {"chain": np.arange(shape[0]), "draw": np.arange(shape[1])}
        if draws is not None and len(self.found.u) > 1:
            coords["run"] = [run.name for run in self.model.setting.runs]
            separate = self.found.per_run | (self.found.scheme == "scatter")
            for (name, values), own in zip(self.coordinates.values(draws.u).items(), separate, strict=True):
                if own:
                    variables[f"{name}_per_run"] = (
                        ("chain", "draw", "run"),
                        values,
                        {"units": self.unit(name)},
                    )
        return xr.Dataset(variables, coords)

    def unit(self, name: str) -> str:
        return self.model.unit_of(self.specs[name])

    def parameters(self, posterior: xr.Dataset) -> pd.DataFrame:
        found = self.pooled_intervals(self.found.pooled)
        if self._draws_are_pooled:
            for name in found:
                if f"{name}_per_run" not in posterior:
                    draws = posterior[name].to_numpy()
                    found[name] = np.array(
                        [np.median(draws), draws.std(), *np.quantile(draws, [1 - UPPER, UPPER])]
                    )
        rows = [[name, *interval, self.unit(name)] for name, interval in found.items()]
        return pd.DataFrame(rows, columns=["parameter", *INTERVAL, "unit"])

    def runs(self) -> pd.DataFrame:
        """Each run alone. One whose fit did not converge has empty cells."""
        apart = self.found.apart
        found = self.intervals(apart.u, apart.covariance, apart.freedom[:, None], self.held)
        numbers = np.where(
            apart.converged[:, None, None], np.stack([found[name] for name in self.names], axis=1), np.nan
        )
        runs = [run.name for run in self.model.setting.runs]
        index = pd.MultiIndex.from_product([runs, self.names], names=["run", "parameter"])
        return pd.DataFrame(numbers.reshape(-1, len(INTERVAL)), index, INTERVAL).reset_index()

    def prior(self, seed: int) -> xr.Dataset:
        variables = {}
        for name, belief in self.coordinates.priors.items():
            if not belief.text:
                continue
            draws = np.asarray(belief.distribution.sample(jax.random.key(seed), (1, DRAWS)))
            inside = np.where((draws > belief.lower) & (draws < belief.upper), draws, np.nan)
            variables[name] = (("chain", "draw"), inside, {"units": self.unit(name)})
        return xr.Dataset(variables, {"chain": [0], "draw": np.arange(DRAWS)})
