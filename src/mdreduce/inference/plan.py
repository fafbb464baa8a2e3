"""A likelihood with all its automatic choices made, ready to fit."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import xarray as xr

from mdreduce.inference.objective import Table
from mdreduce.likelihoods.protocol import Likelihood


class Plan(NamedTuple):
    likelihood: Likelihood
    starts: Table
    choices: Mapping[str, object]
    """What the config's `likelihood`, `errors`, `kernel` and `stride` came to."""
    methods: str
    """The same, in a sentence or two for the report."""
    problems: Sequence[str] = ()
    """Reasons, known already, why the fit will be no result."""
    curves: Mapping[str, xr.Dataset] = {}
