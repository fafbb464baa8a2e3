"""The error that users see, and help with wording it."""

from collections.abc import Iterable
from difflib import get_close_matches

MOST_CHOICES_LISTED = 20


class InputError(ValueError):
    """A file or setting cannot be used. The message names it and gives the remedy."""


def suggest(name: str, valid: Iterable[str]) -> str:
    """The valid name nearest to a mistyped one, then the choices, as sentences to end a message."""
    choices = list(valid)
    if not choices:
        return "There are none to choose from."
    by_folded = {choice.casefold(): choice for choice in choices}
    nearest = get_close_matches(name.casefold(), by_folded, n=1, cutoff=0.5)
    guess = f"Did you mean {by_folded[nearest[0]]!r}? " if nearest else ""
    more = ", ..." if len(choices) > MOST_CHOICES_LISTED else "."
    return f"{guess}Choose from: {', '.join(choices[:MOST_CHOICES_LISTED])}{more}"
