"""What a check has to say about a fit."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple


class Repair(NamedTuple):
    """A change of the config that may cure a misfit. The fit is run again with it, and then checked again."""

    keys: Mapping[str, Any]
    """Such as {"stride": 8} or {"options": {"terms": 2}}. It is not made if the user gave any of them."""
    text: str
    """What was changed and why, in a sentence for the report."""


class Finding(NamedTuple):
    """Something wrong, in words for the user. It is a warning, unless it is fatal or names quantities."""

    text: str
    fatal: bool = False
    """Whether the whole fit is no result."""
    withholds: Sequence[str] = ()
    """The quantities that are no result."""
    repair: Repair | None = None
    overall_only: bool = False
    """Whether their values in each condition stand, and only the mean over all is withheld."""


class Direct(NamedTuple):
    """An estimate of a quantity that did not use the model, with its 95% interval."""

    name: str
    estimate: float
    lower: float
    upper: float
    method: str


class ModelError(NamedTuple):
    """An error in a quantity that comes from the model's form. It widens the quantity's interval."""

    name: str
    sd: float
    """As a share of the quantity."""
    includes_noise: bool = False
    """Whether it is the whole error, so that the fit's own is not added to it."""


Evidence = Finding | Direct | ModelError
