"""The keys of one entry under `fits`."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from mdreduce.config import limits
from mdreduce.config.catalogue import own_model_file
from mdreduce.config.laws import Derived, Law
from mdreduce.config.priors import Prior, Quantity
from mdreduce.config.section import Names, Section, as_list
from mdreduce.core.errors import InputError

Kernel = Literal["exponential", "matern32", "matern52", "sho"]


class FitSettings(Section):
    """How to fit. `mdreduce.fit` takes these keys as arguments."""

    model: str
    """A built-in model, or your own as `my_model.py:MyModel`."""
    observe: Annotated[Names, Field(min_length=1, max_length=limits.MOST_VARIABLES_FITTED)]
    """The variable to fit, or a list of them."""
    validated: Names = Field(default=[], alias="validate", max_length=limits.MOST_VARIABLES_FITTED)
    """Variables that are predicted and scored, never fitted."""
    constants: dict[str, Quantity] = {}
    """Parameters to hold fixed, in the data's units or as text such as `51133 amu`. `kT` defaults to each
    run's temperature."""
    start: dict[str, Quantity] = {}
    """Starting values, in place of the automatic ones."""
    options: dict[str, Any] = {}
    """The model's structure, such as `terms: 2`."""
    likelihood: Literal["auto", "trajectory", "euler", "transition", "filter"] = "auto"
    """How the model meets the data. For an SDE, `auto` is `transition` if the whole state is observed without
    noise and else `filter`. It is `trajectory` for an ODE, for an observable such as energy that is not
    linear in the state, and for `thermal`, `gp` or `copula` errors."""
    errors: Literal["auto", "thermal", "gaussian", "student_t", "gp", "copula"] = "auto"
    """The error model. For a trajectory, `auto` is `thermal` where the model has a diffusion, else `gp`. The
    innovations of an SDE are `gaussian` or, with `transition` and `euler`, `student_t`."""
    kernel: Annotated[list[Kernel], Field(max_length=limits.MOST_KERNELS), BeforeValidator(as_list)] = []
    """The correlation of `gp` and `copula` errors, or a list to sum. It is `exponential` unless `errors` is
    `auto`, which chooses it from the data."""
    stride: Annotated[int, Field(gt=0, le=limits.LONGEST_STRIDE)] | None = None
    """Fit every so many rows. By default it is chosen from the data."""
    priors: dict[str, Prior] = {}
    """Priors by parameter, such as `decay_rate: {lognormal: {median: 0.02, sigma: 1}}`."""
    method: Literal["map", "mle", "nuts"] = "map"
    """Posterior mode or maximum likelihood, with a Laplace interval, or posterior sampling."""
    chains: Annotated[int, Field(gt=0, le=limits.MOST_CHAINS)] = 4
    """Chains, for `nuts`."""
    warmup: Annotated[int, Field(ge=0, le=limits.MOST_STEPS_PER_CHAIN)] = 150
    """Tuning steps in each chain, for `nuts`. They are rounded up to a multiple of 25."""
    draws: Annotated[int, Field(ge=10, le=limits.MOST_STEPS_PER_CHAIN)] = 500
    """Draws kept from each chain, for `nuts`."""
    pooling: Literal["replicas", "shared"] = "replicas"
    """Take the interval from the scatter between runs, or from one likelihood over all of them."""
    per_run: Names | None = None
    """Parameters that take their own value in each run. By default, the initial state."""
    per_condition: Names = []
    """Parameters that take their own value in each ensemble of a list, reported as `NAME[ENSEMBLE]`."""
    holdout: Names = []
    """Runs left out of the fit and used only for scores."""
    units: dict[str, str] = {}
    """The unit in which to report a quantity, such as `decay_rate: 1/ns`. Bare numbers under other keys stay
    in the data's units."""

    derive: Annotated[dict[str, Derived], Field(max_length=limits.MOST_DERIVED)] = {}
    """Further quantities to report, by name: see [conditions](conditions.md#derived-quantities)."""

    @field_validator("derive")
    @classmethod
    def _usable_names(cls, derive: dict[str, Derived]) -> dict[str, Derived]:
        for name in derive:
            if not name.isidentifier() or name in ("chain", "draw", "run"):
                raise ValueError(
                    f"{name!r} cannot name a quantity. Choose another, of letters, digits and _."
                )
        return derive

    @field_validator("model")
    @classmethod
    def _known_model(cls, name: str) -> str:
        own_model_file(name)
        return name

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (steps := self.chains * (self.warmup + self.draws)) > limits.MOST_STEPS_IN_ALL_CHAINS:
            raise ValueError(
                f"chains × (warmup + draws) is {steps:,}, and the limit is "
                f"{limits.MOST_STEPS_IN_ALL_CHAINS:,}. Give fewer."
            )
        for name in self.validated:
            if name in self.observe:
                raise ValueError(f"{name!r} is under both observe and validate. Remove it from one.")
        for name in self.priors:
            if name in self.constants:
                raise ValueError(f"{name!r} is under both constants and priors. Remove it from one.")
        if self.likelihood not in ("auto", "trajectory"):
            allowed = ["auto", "gaussian", *["student_t"] * (self.likelihood != "filter")]
            if self.kernel or self.errors not in allowed:
                given = "a kernel" if self.kernel else f"errors: {self.errors}"
                raise ValueError(
                    f"likelihood: {self.likelihood} cannot take {given}. "
                    "Remove it, or use likelihood: trajectory."
                )
        if self.kernel and self.errors not in ("auto", "gp", "copula"):
            raise ValueError(
                f"errors: {self.errors} takes no kernel. Remove it, or use errors: gp or copula."
            )
        return self

    def check_runs(self, runs: int, where: str = "draws") -> None:
        """Refuse more draws than memory can hold. Each run has parameters of its own in every draw."""
        if (
            self.method == "nuts"
            and (draws := self.chains * self.draws * runs) > limits.MOST_DRAWS_IN_ALL_RUNS
        ):
            raise InputError(
                f"{where}: chains × draws × runs is {draws:,}, and the limit is "
                f"{limits.MOST_DRAWS_IN_ALL_RUNS:,}. Give fewer chains or draws."
            )


class FitConfig(FitSettings):
    """One entry under `fits`."""

    ensemble: Annotated[Names, Field(min_length=1)]
    """The ensemble to fit. A list is fitted in one likelihood, and each condition in `files` apart."""
    laws: Annotated[dict[str, Law], Field(max_length=limits.MOST_DERIVED)] = {}
    """By quantity, its [law](conditions.md#laws) across the conditions, such as `omega: {linear: T}`."""
