"""Build the model that a config names, and check that it suits the data."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

import jax
import jax.numpy as jnp

from mdreduce.config.catalogue import BUILT_IN, own_model_file
from mdreduce.config.fit import FitSettings
from mdreduce.core.errors import InputError, suggest
from mdreduce.models.protocol import Model, Parameter
from mdreduce.models.setting import Setting
from mdreduce.models.user_code import run_user_file


def load_model(name: str, setting: Setting, root: str | Path = ".") -> Model:
    file = own_model_file(name)
    if file is None:
        model = _built_in_class(name)(setting)
    else:
        path = Path(root) / file
        if not path.is_file():
            raise InputError(
                f"model: there is no file {file}. Put it beside the config, or correct the name."
            )
        with _blamed_on(path, file):
            model = _own_class(Path(root), file, name.rpartition(":")[2])(setting)
            _try_out(model)
    _check_variables(model, name)
    return model


def check_options(settings: FitSettings) -> None:
    """Refuse an option of a built-in model that is out of its range. This needs no data."""
    schema = _built_in_class(settings.model).Options
    # `chain` takes its size under either key.
    given = settings.constants | settings.options
    schema.parse({key: value for key, value in given.items() if key in schema.model_fields}, "options")


def _built_in_class(name: str) -> type[Model]:
    module, class_name = BUILT_IN[name].split(":")
    return getattr(import_module(f"mdreduce.models.{module}"), class_name)


def _own_class(root: Path, file: str, class_name: str) -> type[Model]:
    names = run_user_file(root / file, root)
    models = {
        key: value
        for key, value in names.items()
        if isinstance(value, type) and issubclass(value, Model) and value is not Model
    }
    if class_name not in models:
        raise InputError(
            f"model: {file} has no mdreduce.Model called {class_name!r}. {suggest(class_name, models)}"
        )
    return models[class_name]


def _try_out(model: Model) -> None:
    """Trace each method once, so that a mistake shows here and not in the middle of a fit."""
    for name, spec in {**model.parameters, **model.derived}.items():
        if not isinstance(spec, Parameter):
            raise TypeError(f"parameter {name!r} must be a mdreduce.Parameter")
        if spec.start is not None and spec.minimum is not None and spec.start <= spec.minimum:
            raise ValueError(f"the start of {name!r} must be above its minimum")
        model.unit_of(spec)

    def trace(p: dict) -> None:
        t, x = jnp.ones(()), model.state(p)
        if (size := jnp.size(jnp.asarray(model.drift(t, x, p)))) != x.size:
            raise ValueError(f"drift gives {size} numbers for a state of {x.size}")
        model.measure(t, x, p, model.observables)
        model.noise(p)
        if not model.solves_numerically:
            model.solve(jnp.asarray(model.setting.runs[0].time), p)
        diffusion = model.diffusion(t, x, p)
        if diffusion is not None and (jnp.ndim(diffusion) != 2 or len(diffusion) != x.size):
            raise ValueError(f"diffusion must be an array of shape ({x.size}, k), not {jnp.shape(diffusion)}")
        if set(model.derive(p)) != set(model.derived):
            raise ValueError("derive must give exactly the names that `derived` declares")

    jax.eval_shape(trace, dict.fromkeys(model.parameters, 1.0))


@contextmanager
def _blamed_on(path: Path, file: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if Path(frame.filename) == path.absolute()]
        line = lines[-1] if lines else None
        if isinstance(error, SyntaxError) and Path(error.filename or "") == path.absolute():
            line = error.lineno
        remedy = "Correct the model."
        if isinstance(error, jax.errors.JAXTypeError):
            remedy = "Use jax.numpy in place of numpy or math, and jnp.where in place of if."
        elif isinstance(error, KeyError):
            remedy = "Declare that name under `parameters`, or correct it."
        cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0].rstrip('.')}"
        raise InputError(f"{file}{f', line {line}' if line else ''}: {cause}. {remedy}") from None


def _check_variables(model: Model, name: str) -> None:
    setting = model.setting
    for key, variables in (("observe", setting.observed), ("validate", setting.validated)):
        for variable in variables:
            if model.observable_for(variable) not in model.observables:
                raise InputError(
                    f"{key}: model {name} does not predict {variable!r}. Name the column under `variables` "
                    f"as the model does. {suggest(variable, model.observables)}"
                )
    if len(model.observables) == 1 and len(setting.observed) + len(setting.validated) > 1:
        key = "validate" if setting.validated else "observe"
        raise InputError(f"{key}: model {name} predicts one variable only. Observe one, and validate none.")
