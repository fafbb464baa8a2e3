"""Turn findings into a verdict on the whole fit, and on each quantity."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from mdreduce.core.findings import Finding
from mdreduce.core.results import INTERVAL
from mdreduce.models.bound import BoundModel


class Verdict(NamedTuple):
    problems: list[str]
    """Why the whole fit is no result."""
    warnings: list[str]
    """The problems, then the milder findings."""
    withheld: dict[str, str]
    """Why each of these quantities is no result, in a fit that otherwise is one."""
    means_only: frozenset[str] = frozenset()
    """Those of them whose value in each run and condition stands."""

    @property
    def for_runs(self) -> "Verdict":
        return self._replace(withheld={k: v for k, v in self.withheld.items() if k not in self.means_only})

    def is_blank(self, names: pd.Series) -> np.ndarray:
        return (names.isin(list(self.withheld)) | bool(self.problems)).to_numpy(bool)

    def blanked(self, table: pd.DataFrame) -> pd.DataFrame:
        """With no numbers for what is no result."""
        blank = self.is_blank(table["parameter"])
        return table.assign(**{column: table[column].mask(blank) for column in INTERVAL})


def judge(
    findings: Sequence[Finding], model: BoundModel, reported: Sequence[str], headline: Sequence[str]
) -> Verdict:
    """What is derived from a withheld quantity is withheld too. The whole fit is no result if a finding is
    fatal, or if most of its headline is withheld."""
    withheld: dict[str, str] = {}
    everywhere: set[str] = set()
    for finding in findings:
        lost = model.dependence.with_derived(finding.withholds) if finding.withholds else []
        everywhere.update(() if finding.overall_only else lost)
        names = (
            name for name in reported if (name if finding.overall_only else name.partition("[")[0]) in lost
        )
        withheld = dict.fromkeys(names, finding.text) | withheld
    causes = [withheld[name] for name in headline if name in withheld]
    problems = [finding.text for finding in findings if finding.fatal]
    problems = list(dict.fromkeys(problems + (causes if 2 * len(causes) > len(headline) else [])))
    warnings = list(dict.fromkeys([*problems, *(each.text for each in findings if not each.overall_only)]))
    return Verdict(problems, warnings, {} if problems else withheld, frozenset(withheld) - everywhere)
