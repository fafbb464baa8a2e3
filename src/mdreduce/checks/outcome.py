"""All that a check may look at."""

from typing import NamedTuple

from mdreduce.config.fit import FitSettings
from mdreduce.inference.plan import Estimate, Plan, Summary
from mdreduce.prediction.predictor import Predictor
from mdreduce.prediction.validate import Validation


class Outcome(NamedTuple):
    settings: FitSettings
    seed: int
    plan: Plan
    found: Estimate
    summary: Summary
    validation: Validation
    predictor: Predictor
    """Compiled already. Its predictions hold a run simulated from the fit for each real one."""
