"""A quantity's law across conditions: its coefficients, its value elsewhere, and its band. NumPy only."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from mdreduce.api.meta_regression import UPPER, Points, Regression, any_curve, gradients_of, straight_line
from mdreduce.config.laws import Law
from mdreduce.core.dimensions import units_of_unknowns
from mdreduce.core.errors import InputError, suggest
from mdreduce.core.results import INTERVAL
from mdreduce.core.series_of_fits import FittedLaw
from mdreduce.core.units import factor, label, thermal_energy_factor

COEFFICIENTS = {
    "linear": ("intercept", "slope"),
    "power": ("prefactor", "exponent"),
    "arrhenius": ("prefactor", "activation_energy"),
}
STARTS = 60
BAND_POINTS = 100
ZERO_CELSIUS = 273.15

Columns = Mapping[str, np.ndarray]


class Units(NamedTuple):
    quantity: str
    conditions: Mapping[str, str]
    energy: str
    """The study's unit of energy; "" if unknown."""


class Form(NamedTuple):
    """A law, ready for data."""

    law: Law
    conditions: list[str]
    coefficients: dict[str, str]
    """The unit of each."""
    scales: dict[str, float]
    """From those that it is fitted in."""
    boltzmann: float
    offset: float
    """What makes its temperature absolute."""

    @property
    def in_logs(self) -> bool:
        return self.law.form in ("power", "arrhenius")

    def abscissa(self, conditions: Columns) -> np.ndarray:
        """The x in which the law is a straight line."""
        x = np.asarray(self.law.formula.evaluate(conditions))
        if self.law.arrhenius:
            return np.where(x + self.offset > 0, -1 / (self.boltzmann * (x + self.offset)), np.nan)
        return np.log(x) if self.law.power else x

    def curve(self, conditions: Columns) -> Callable[[np.ndarray], np.ndarray]:
        """From the coefficients to y, or to its logarithm."""
        if not self.law.expression:
            x = self.abscissa(conditions)
            return lambda coefficients: coefficients[0] + coefficients[1] * x
        formula, known = self.law.formula, {"kB": self.boltzmann, **conditions}
        return lambda values: formula.evaluate(known | dict(zip(self.coefficients, values, strict=True)))


def form_of(law: Law, units: Units, key: str) -> Form:
    """Raises an `InputError` if the units or the names under `units` and `start` do not fit the law."""
    used = [name for name in law.formula.names if name in units.conditions]
    offset, boltzmann, energy = 0.0, 1.0, ""
    if law.arrhenius or "kB" in law.formula.names:
        unit = units.conditions[used[0]] if law.arrhenius else ""
        offset, unit = (ZERO_CELSIUS, "K") if unit == "degC" else (0.0, unit)
        # A bare temperature is in the run's own unit, which is the kelvin in all but reduced units.
        temperature = unit or ("epsilon/kB" if units.energy == "epsilon" else "K")
        energy = units.energy or "eV"
        if not (boltzmann := thermal_energy_factor(temperature, energy) or 0):
            raise InputError(
                f"{key}: {used[0]} is in {unit}, which is no temperature for energies in {energy}."
            )
    if law.expression:
        known = {name: units.conditions[name] or "1" for name in used}
        known |= {"kB": label("E/T", {"E": energy, "T": temperature})} if energy else {}
        coefficients = units_of_unknowns(law.formula, known, units.quantity)
        if not coefficients:
            raise InputError(f"{key}.expression: it has no coefficient to fit. Add one, as in a + b/L.")
    else:
        x = law.formula.with_units(units.conditions)[1]
        own = {
            "linear": (units.quantity, label("y/x", {"y": units.quantity, "x": x or "1"})),
            "power": (units.quantity, "1"),
            "arrhenius": (units.quantity, energy),
        }
        coefficients = dict(zip(COEFFICIENTS[law.form], own[law.form], strict=True))
    for section, names in (("units", law.units), ("start", law.start)):
        if odd := [name for name in names if name not in coefficients]:
            raise InputError(f"{key}.{section}: the law has no {odd[0]!r}. {suggest(odd[0], coefficients)}")
    scales = {name: factor(coefficients[name], unit) or 0.0 for name, unit in law.units.items()}
    if odd := [name for name, scale in scales.items() if not scale]:
        raise InputError(
            f"{key}.units.{odd[0]}: cannot convert {coefficients[odd[0]] or 'an unknown unit'} to "
            f"{law.units[odd[0]]!r}. Give a unit of the same dimension."
        )
    return Form(law, used, coefficients | law.units, scales, boltzmann, offset)


def fit_law(form: Form, rows: pd.DataFrame, unit: str, reason: str = "") -> FittedLaw:
    """`rows` has the conditions and the interval of one quantity. With a `reason`, the law is no result."""
    law, (first, *_) = form.law, form.conditions
    places = {f"at({first}={text})": float(text) for text in law.at}
    table = pd.DataFrame(np.nan, [*form.coefficients, *places], INTERVAL)
    table["unit"] = [*form.coefficients.values(), *[unit] * len(places)]
    rows = rows[np.isfinite(rows[INTERVAL].to_numpy(float)).all(axis=1)]
    conditions = {name: rows[name].to_numpy(float) for name in form.conditions}
    with np.errstate(all="ignore"):
        found = reason or _regression(form, rows, conditions)
        if isinstance(found, str):
            return FittedLaw(table, problem=found)
        size = 1.0 if form.in_logs else float(np.sqrt(np.mean(found.points.y**2)))
        if misfit := found.misfit(size):
            return FittedLaw(table, problem=f"The law does not fit: {misfit}.")

        def at(values: np.ndarray) -> np.ndarray:
            curve = form.curve({first: values})
            gradients = np.nan_to_num(gradients_of(curve, found.coefficients), posinf=0, neginf=0)
            return _intervals(curve(found.coefficients), *found.errors(gradients), form.in_logs)

        errors = found.errors(np.eye(len(found.coefficients)))
        for index, name in enumerate(form.coefficients):
            # A prefactor is fitted as its logarithm.
            numbers = _intervals(found.coefficients, *errors, form.in_logs and not index)[index]
            table.loc[name, INTERVAL] = numbers * form.scales.get(name, 1)
        for name, place in places.items():
            numbers = at(np.array([place]))[0]
            table.loc[name, INTERVAL] = numbers if np.isfinite(numbers).all() and numbers[1] else np.nan
        band = None
        if len(form.conditions) == 1:
            grid = _grid(form, conditions[first], list(places.values()))
            band = pd.DataFrame(at(grid), columns=INTERVAL).assign(**{first: grid})
    warning = (
        f"The points scatter beyond their errors, by {found.scatter / size:.1%}. The interval allows for it."
    )
    return FittedLaw(table, band, warning=warning if found.has_scatter else "")


def _regression(form: Form, rows: pd.DataFrame, conditions: Columns) -> Regression | str:
    """Or why there is none."""
    count, needed = len(rows[form.conditions].drop_duplicates()), len(form.coefficients) + 1
    if count < needed:
        return f"It needs a result at {needed} or more conditions to be tested, and has {count}."
    estimate, sd, lower, upper = rows[INTERVAL].to_numpy(float).T
    if not (sd > 0).all():
        return "The quantity has no error, since it is held fixed or follows from the conditions alone."
    if form.in_logs and not (estimate > 0).all():
        return f"A {form.law.form} law needs values above zero."
    points = Points(estimate, sd, _degrees_of_freedom(estimate, sd, lower, upper))
    if form.in_logs:
        points = points._replace(y=np.log(estimate), sd=sd / estimate)
    if form.law.expression:
        found = any_curve(form.curve(conditions), points, _starts(form, estimate, conditions))
    else:
        x = form.abscissa(conditions)
        found = straight_line(x, points) if np.isfinite(x).all() and np.ptp(x) else None
    if found is None:
        return "The law is not defined at each of these conditions, or they do not tell its points apart."
    return found if found.is_determined else "These conditions do not determine each of its coefficients."


def _degrees_of_freedom(
    estimate: np.ndarray, sd: np.ndarray, lower: np.ndarray, upper: np.ndarray
) -> np.ndarray:
    """Of the t whose interval, about the estimate or about its logarithm, is so many sd wide."""
    widths = np.fmin(upper - lower, np.where(lower > 0, estimate * np.log(upper / lower), np.nan))
    dofs = np.geomspace(1e4, 1, 200)
    return np.interp(widths / (2 * sd), stdtrit(dofs, UPPER), dofs)


def _starts(form: Form, y: np.ndarray, conditions: Columns) -> np.ndarray:
    """All ones, then coefficients of either sign and of each size that the data suggest."""
    size = np.abs(y).mean()
    xs = [np.abs(values).mean() or 1 for values in conditions.values()]
    xs += [x * form.boltzmann for x in xs]
    sizes = [1, size, *(scale * x**power for x in xs for scale in (1, size) for power in (1, -1))]
    random, shape = np.random.default_rng(0), (STARTS, len(form.coefficients))
    starts = random.choice(sizes, shape) * random.choice([1, 1, -1], shape) * random.lognormal(0, 0.5, shape)
    starts[0] = 1
    for index, name in enumerate(form.coefficients):
        starts[:, index] = form.law.start.get(name, starts[:, index])
    return starts


def _intervals(centre: np.ndarray, sd: np.ndarray, half_width: np.ndarray, logs: bool) -> np.ndarray:
    """(count, 4), in the order of `INTERVAL`."""
    if logs:
        return np.c_[
            np.exp(centre), np.exp(centre) * sd, np.exp(centre - half_width), np.exp(centre + half_width)
        ]
    return np.c_[centre, sd, centre - half_width, centre + half_width]


def _grid(form: Form, measured: np.ndarray, places: list[float]) -> np.ndarray:
    """Values of the condition from the data out to each place, and to where a straight line's x is zero."""
    if form.law.linear:
        reach = np.ptp(x := form.abscissa({form.conditions[0]: measured}))
        limits = [end for end in (0.0, np.inf) if form.abscissa({form.conditions[0]: np.array(end)}) == 0]
        places = places + limits * bool(np.abs(x).min() < 2 * reach)
    ends = np.r_[measured, places]
    finite = ends[np.isfinite(ends)]
    grid = np.r_[np.linspace(finite.min(), finite.max(), BAND_POINTS), measured]
    if form.law.linear and np.inf in ends:
        grid = np.r_[grid, finite.max() / np.linspace(1, 0, BAND_POINTS)]
    curve = form.curve({form.conditions[0]: grid})
    return np.unique(grid if form.law.expression else grid[np.isfinite(curve(np.ones(2)))])
