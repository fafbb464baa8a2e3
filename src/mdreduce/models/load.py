"""Build the model that a config names, and check that it suits the data."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import FrozenInstanceError
from importlib import import_module
from pathlib import Path

import jax

from mdreduce.config.catalogue import BUILT_IN, own_model_file
from mdreduce.config.fit import FitSettings
from mdreduce.core.errors import InputError, suggest
from mdreduce.models.adaptive import BuiltIn
from mdreduce.models.bound import BoundModel, bind
from mdreduce.models.protocol import Model
from mdreduce.models.setting import Setting
from mdreduce.models.user_code import run_user_file
from mdreduce.models.vetting import NameClashError, bind_users_model


def load_model(name: str, setting: Setting, root: str | Path = ".") -> BoundModel:
    file = own_model_file(name)
    if file is None:
        model = bind(_built_in_class(name), setting)
    else:
        path = Path(root) / file
        if not path.is_file():
            raise InputError(
                f"model: there is no file {file}. Put it beside the config, or correct the name."
            )
        with _blamed_on(path, file):
            model = bind_users_model(_own_class(Path(root), file, name.rpartition(":")[2]), setting)
    _check_variables(model, name)
    return model


def check_options(settings: FitSettings) -> None:
    """Refuse an option of a built-in model that is out of its range. This needs no data."""
    schema = _built_in_class(settings.model).Options
    # `chain` takes its size under either key.
    given = settings.constants | settings.options
    schema.parse({key: value for key, value in given.items() if key in schema.model_fields}, "options")


def _built_in_class(name: str) -> type[BuiltIn]:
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


@contextmanager
def _blamed_on(path: Path, file: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except NameClashError as error:
        raise InputError(f"{file}: {error}. Give your own helper another name.") from None
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if Path(frame.filename) == path.absolute()]
        line = lines[-1] if lines else None
        if isinstance(error, SyntaxError) and Path(error.filename or "") == path.absolute():
            line = error.lineno
        remedy = "Correct the model."
        if isinstance(error, jax.errors.JAXTypeError):
            remedy = "Use jax.numpy in place of numpy or math, and jnp.where in place of if."
        elif isinstance(error, FrozenInstanceError):
            remedy = "Use a local variable, or set it in __init__(self)."
        elif isinstance(error, KeyError):
            remedy = "Declare that name under `parameters`, or correct it."
        cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0].rstrip('.')}"
        raise InputError(f"{file}{f', line {line}' if line else ''}: {cause}. {remedy}") from None


def _check_variables(model: BoundModel, name: str) -> None:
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
