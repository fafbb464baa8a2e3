"""Something wrong with a fit, in words for its user."""

from collections.abc import Sequence
from typing import NamedTuple


class Finding(NamedTuple):
    """A warning, unless it is fatal or names quantities."""

    text: str
    fatal: bool = False
    """Whether the whole fit is no result."""
    withholds: Sequence[str] = ()
    """The quantities that are no result."""
