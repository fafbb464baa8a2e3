"""The further hooks of a model that takes its form from the data, as the built-in ones do."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import xarray as xr
from jax import Array

from mdreduce.config.section import Section
from mdreduce.core.findings import Evidence, Repair
from mdreduce.models.parameters import Parameter, Table, Values
from mdreduce.models.protocol import Model
from mdreduce.models.setting import Setting, Trace

if TYPE_CHECKING:
    from mdreduce.models.bound import BoundModel


class Structure(NamedTuple):
    """The size of model that the data support, such as an autoregression's order."""

    options: Mapping[str, Any]
    stride: int
    start: Values
    methods: str
    """How it was chosen, in a sentence."""
    curves: Mapping[str, xr.Dataset]
    findings: Sequence[Evidence] = ()


class LocalTerms(NamedTuple):
    """dx = drift·dt + diffusion·dW near one state."""

    drift: Array
    diffusion: Array
    jacobian: Array
    """Of the drift."""


class AdaptiveModel(Model):
    """Every hook is optional. Those that need the data are given the model bound to them."""

    independent_blocks: int = 1
    """The state is this many equal blocks that move independently and add up in each observable."""
    starting_time: float = 0.0
    """When the state is `initial`. Before that, it stands still."""
    alternatives: str = "Add to the model what it lacks."
    """What to try if the data have another shape."""

    @classmethod
    def sort_keys(cls, setting: Setting) -> Setting:
        """For a model that accepts a key under either `constants` or `options`: with each in its place."""
        return setting

    @classmethod
    def for_data(cls, setting: Setting) -> Self:
        """The model that suits these data and `setting.options`."""
        Section.parse(setting.options, "options")
        return cls()

    def check_on(self, bound: "BoundModel") -> None:
        """Raise an `InputError` if the model cannot be fitted to these data."""

    def options_for_data(self, bound: "BoundModel") -> Mapping[str, Any]:
        """Options that the config left open, and that the data decide before a likelihood is chosen."""
        return {}

    def cautions(self) -> Sequence[Evidence]:
        """For an SDE, what this form of it cannot tell, whatever the fit finds."""
        return ()

    def select_structure(self, bound: "BoundModel", stride: int | None) -> Structure | None:
        """For an SDE whose size depends on the data. `stride` is the config's."""
        return None

    def longer_memory(self, bound: "BoundModel") -> Repair | None:
        """Options to try if the data move more slowly than the fitted SDE."""
        return None

    def starting_values(self, bound: "BoundModel", run: Trace) -> Sequence[Values]:
        """In place of `guess`, for a model that needs the constants too."""
        return []

    def initial_covariance(self, p: Values) -> Array | None:
        """(n, n) about `initial`, if runs sample a steady state. With None, a run may start anywhere."""
        return None

    def noise_free_drift(self, t: Array, x: Array, p: Values) -> Array | None:
        """The drift of the ODE, if `drift` has a term that only balances the noise."""
        return None

    def local_terms(self, x: Array, p: Values) -> LocalTerms | None:
        """The three at once, if that is cheaper than each by itself."""
        return None

    def further_terms(self, x: Array, p: Values) -> Mapping[str, Array]:
        """What `mdreduce.evaluate` gives besides the drift and the diffusion."""
        return {}

    def align_to(self, p: Values, run: Trace, variable: str) -> tuple[Values, str]:
        """Take from the start of a validated trace what the fitted ones cannot show, and say what."""
        return p, ""

    def richer_form(self) -> Repair | None:
        """Options to try if the data have another shape."""
        return None

    def examine_directly(self, bound: "BoundModel") -> Sequence[Evidence]:
        """What the data alone show: estimates of the headline, or that they need another form."""
        return []

    def figure_curves(self, bound: "BoundModel", values: Table) -> Mapping[str, xr.Dataset]:
        """The model's own figures: see `mdreduce.core.curves`."""
        return {}


@dataclass(frozen=True, kw_only=True, eq=False)
class BuiltIn(AdaptiveModel):
    """A model whose `for_data` sets these fields, and any of its own, from the options and the data."""

    parameters: Mapping[str, Parameter] = field()
    derived: Mapping[str, Parameter] = field(default_factory=dict)
    headline: Sequence[str] = ()
    convention: str = ""
    independent_blocks: int = 1
    starting_time: float = 0.0
    stiff: bool | None = False

    class Options(Section):
        """The keys under `options`."""
