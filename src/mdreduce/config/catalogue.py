"""Find a model by the name that the config gives it. Importing this does not import JAX."""

from mdreduce.core.errors import suggest

BUILT_IN = {
    "oscillator": "builtin.oscillator:Oscillator",
    "relaxation": "builtin.relaxation:Relaxation",
    "chain": "builtin.chain:Chain",
    "langevin": "builtin.langevin:Langevin",
    "markov": "builtin.markov:Markov",
    "gle": "builtin.gle:Gle",
    "thermal_oscillator": "builtin.thermal_oscillator:ThermalOscillator",
    "diffusion": "builtin.transport:Diffusion",
    "viscosity": "builtin.transport:Viscosity",
    "thermal_conductivity": "builtin.transport:ThermalConductivity",
    "average": "builtin.average:Average",
    "modes": "builtin.modes:Modes",
    "neural_sde": "neural.sde:NeuralSDE",
    "neural_metriplectic": "neural.metriplectic:NeuralMetriplectic",
}


def own_model_file(name: str) -> str | None:
    """The file in "my_model.py:MyModel", or None for a built-in model."""
    file, _, class_name = name.rpartition(":")
    if file.endswith(".py") and class_name.isidentifier():
        return file
    if name not in BUILT_IN:
        raise ValueError(
            f'unknown model {name!r}. {suggest(name, BUILT_IN)} Name your own as "my_model.py:MyModel".'
        )
    return None
