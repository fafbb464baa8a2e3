"""Starting values for a model that has no `guess` of its own."""

from typing import TYPE_CHECKING

import numpy as np

from mdreduce.models.parameters import Parameter
from mdreduce.models.setting import Trace

if TYPE_CHECKING:
    from mdreduce.models.bound import BoundModel

STARTS = 8


def scattered_starts(model: "BoundModel", run: Trace) -> list[dict[str, float]]:
    """The defaults, then random points about them. An initial value starts at its variable's first."""
    given = {*model.constants, *model.given_start, "kT"}
    free = {name: spec for name, spec in model.parameters.items() if name not in given}
    first = {
        name: float(run.series(spec.unit)[1][0])
        for name, spec in free.items()
        if spec.role == "initial"
        and spec.start is None
        and spec.unit in run.values
        and len(run.series(spec.unit)[1])
    }
    random = np.random.default_rng(0)

    def draw(name: str, spec: Parameter) -> float:
        least, e_folds = spec.minimum or 0.0, 2.0 if spec.start is None else 1.0
        return least + (model.default(name) - least) * np.exp(e_folds * random.normal())

    others = [(name, spec) for name, spec in free.items() if name not in first]
    return [first, *(first | {name: draw(name, spec) for name, spec in others} for _ in range(STARTS - 1))]
