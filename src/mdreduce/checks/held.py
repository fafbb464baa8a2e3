"""Parameters that a model declares and its fit cannot determine. None is held in silence."""

from collections.abc import Iterator

from mdreduce.checks.outcome import Outcome
from mdreduce.core.findings import Finding
from mdreduce.likelihoods.protocol import Likelihood


def held_parameters(likelihood: Likelihood) -> list[str]:
    """Those that are neither fitted nor given."""
    model = likelihood.model
    return [name for name in model.parameters if name not in (*likelihood.free, *model.known)]


def check_held(outcome: Outcome) -> Iterator[Finding]:
    likelihood = outcome.found.likelihood
    model, dependence = likelihood.model, likelihood.model.dependence
    for name in held_parameters(likelihood):
        spec = model.parameters[name]
        # An SDE's first rows give its state, in place of the parameters of `initial`.
        replaced = (
            spec.role == "initial"
            and (likelihood.stochastic or model.has_networks)
            and name in dependence.path
        )
        derived = dependence.with_derived([name])[1:]
        if derived or not (spec.optional or replaced):
            affected = f", which leaves {', '.join(derived)} open" if derived else ""
            yield Finding(
                f"{name} does not affect {', '.join(likelihood.observed)} under this likelihood, so it was "
                f"not fitted{affected}. Give it under `constants`, or observe a variable that depends on it.",
                withholds=derived,
            )
