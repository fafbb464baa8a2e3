"""The largest config that is accepted. Each limit is far above real use, and docs/config.md lists them."""

from collections.abc import Mapping
from typing import Any

from mdreduce.core.errors import InputError

MOST_CHARACTERS = 1_000_000
MOST_VALUES = 100_000
DEEPEST_NESTING = 20
LONGEST_TEXT = 4096
MOST_DIGITS = 300

MOST_ENSEMBLES = 1000
MOST_FITS = 1000
MOST_FITS_IN_ALL_CONDITIONS = 10_000
MOST_DERIVED = 100
MOST_RUNS = 100_000
MOST_PATTERNS = 1000
MOST_WILDCARDS = 12
MOST_PATHS_MATCHED = 200_000
MOST_FILES_IN_STUDY = 1_000_000
MOST_STYLES = 20
MOST_VARIABLES_FITTED = 1000
MOST_KERNELS = 8
LONGEST_STRIDE = 1_000_000_000
MOST_CHAINS = 256
MOST_STEPS_PER_CHAIN = 100_000
MOST_STEPS_IN_ALL_CHAINS = 1_000_000
MOST_DRAWS_IN_ALL_RUNS = 100_000_000


def check_size(given: Any, where: str = "") -> None:
    """Refuse settings that are too large or too deep. The walk stops at the limit, so it is quick."""
    waiting: list[tuple[Any, tuple[str, ...]]] = [(given, ())]
    count = 0
    while waiting:
        value, keys = waiting.pop()
        is_nested = isinstance(value, Mapping | list | tuple | set | range)
        count += len(value) if is_nested else 0
        if count > MOST_VALUES:
            problem = f"the settings hold more than {MOST_VALUES:,} values. Use patterns, or split the study."
        elif len(keys) > DEEPEST_NESTING:
            problem = f"this is nested more than {DEEPEST_NESTING} levels deep. Check its brackets."
        elif isinstance(value, str) and len(value) > LONGEST_TEXT:
            problem = f"this text has more than {LONGEST_TEXT:,} characters. Check its quotes."
        elif isinstance(value, int) and abs(value) >= 10**MOST_DIGITS:
            problem = f"this number has more than {MOST_DIGITS} digits. Correct it."
        else:
            items = value.items() if isinstance(value, Mapping) else enumerate(value) if is_nested else ()
            waiting += [(item, (*keys, str(key))) for key, item in items]
            continue
        raise InputError(": ".join(filter(None, (where, ".".join(keys[:4]), problem))))
