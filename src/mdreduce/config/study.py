"""The whole of config.yaml, and the checks that span its sections."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Self

import yaml
from pydantic import Field, field_validator, model_validator

from mdreduce.config import limits
from mdreduce.config.ensemble import ROLES, EnsembleConfig
from mdreduce.config.fit import FitConfig
from mdreduce.config.section import Names, Section
from mdreduce.config.yaml_file import read_yaml
from mdreduce.core.errors import InputError, suggest

# A name must be safe as a folder's name, and in the command line of a cluster job.
FOLDER_NAME = re.compile(r"\w([\w .+=-]{0,98}[\w+=-])?")
TAKEN_IN_RESULTS = ("fits", "figures", "report.html", "comparison.csv", "readme.md")


class FitJob(FitConfig):
    """One entry under `fits`, with what only the workflow uses."""

    gpu: bool = False
    """Run this fit on a GPU, and ask the cluster for one. It needs a GPU build of JAX."""

    @property
    def settings(self) -> dict[str, Any]:
        """The keys that `mdreduce.fit` takes."""
        return self.model_dump(mode="json", exclude_unset=True, exclude={"ensemble", "gpu", "laws"})


class Study(Section):
    """The top level of config.yaml."""

    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    """The seed of every random choice."""
    ensembles: Annotated[dict[str, EnsembleConfig], Field(min_length=1, max_length=limits.MOST_ENSEMBLES)]
    """The experiments, by name. Each is a set of replicas."""
    fits: Annotated[dict[str, FitJob], Field(max_length=limits.MOST_FITS)] = {}
    """The fits, by name. With none, the runs are only read and screened."""
    style: Annotated[Names, Field(max_length=limits.MOST_STYLES)] = []
    """A matplotlib style's name or file, or a list of them, laid over the figures' own style."""
    results: str = "results"
    """The folder for the results."""

    @field_validator("results")
    @classmethod
    def _usable_for_results(cls, folder: str) -> str:
        # Snakemake reads braces and angle brackets in a path as placeholders.
        if not folder.strip() or not folder.isprintable() or re.search("[{}<>]", folder):
            raise ValueError(f"{folder!r} cannot hold results. Give a folder's path, without {{ }} < or >.")
        path = Path(os.path.expanduser(folder))  # noqa: PTH111
        if ".snakemake" in path.parts:
            raise ValueError(".snakemake is Snakemake's own, and is often deleted. Give another folder.")
        return str(path)

    @field_validator("ensembles", "fits")
    @classmethod
    def _usable_as_folders(cls, entries: dict[str, Any]) -> dict[str, Any]:
        folders: dict[str, str] = {}
        for name in entries:
            if not FOLDER_NAME.fullmatch(name):
                raise ValueError(
                    f"{name!r} cannot name a folder. Start with a letter or digit, and go on with up to 99 "
                    "letters, digits, spaces and _ . + = -"
                )
            if (twin := folders.setdefault(name.casefold(), name)) != name:
                raise ValueError(f"{twin!r} and {name!r} are one folder on some disks. Rename one.")
        return entries

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for name in self.ensembles:
            if name.casefold() in TAKEN_IN_RESULTS:
                raise ValueError(f"ensembles: results/{name} is mdreduce's own. Rename this ensemble.")
        for name, fit in self.fits.items():
            if len(set(fit.ensemble)) < len(fit.ensemble):
                raise ValueError(f"fits.{name}.ensemble: an ensemble is listed twice. Remove one.")
            for ensemble in fit.ensemble:
                self._check_names(f"fits.{name}", fit, ensemble)
        return self

    def _check_names(self, key: str, fit: FitJob, ensemble: str) -> None:
        if ensemble not in self.ensembles:
            hint = suggest(ensemble, self.ensembles)
            raise ValueError(f"{key}.ensemble: unknown ensemble {ensemble!r}. {hint}")
        known = list(dict.fromkeys([*self.ensembles[ensemble].variables, *ROLES]))
        for role, names in (("observe", fit.observe), ("validate", fit.validated)):
            for name in names:
                if name not in known:
                    raise ValueError(
                        f"{key}.{role}: {name!r} is not under ensembles.{ensemble}.variables. "
                        f"{suggest(name, known)}"
                    )


def load_study(files: Sequence[str | Path], overrides: Mapping[str, Any] | None = None) -> Study:
    """The validated config. Each file is laid over the ones before it, and `overrides` over them all."""
    given: dict[str, Any] = {}
    for file in files:
        if not Path(file).exists():
            raise InputError(
                f"there is no {Path(file).absolute()}. Write one with `mdreduce init FILES...`, or unpack "
                "the example with `mdreduce init --example`."
            )
        content = read_yaml(file)
        if not isinstance(content, dict):
            raise InputError(f"{file} holds no keys. It needs `ensembles:`; `mdreduce init` writes one.")
        limits.check_size(content, Path(file).name)
        given = _merged(given, content)
    try:
        return Study.parse(_merged(given, overrides or {}))
    except InputError as error:
        raise InputError(f"{', '.join(Path(file).name for file in files)}: {error}") from None


def command_line_overrides(files: Sequence[str | Path], merged: Mapping[str, Any]) -> dict[str, Any]:
    """What `--config` has set: the places where Snakemake's merged settings differ from the files."""
    plain: dict[str, Any] = {}
    for file in files:
        # The plain reader has no limits of its own.
        limits.check_size(read_yaml(file), Path(file).name)
        plain = _merged(plain, yaml.safe_load(Path(file).read_bytes()))
    return _differences(plain, merged)


def _differences(base: Mapping[str, Any], other: Mapping[str, Any]) -> dict[str, Any]:
    changed = {key: value for key, value in other.items() if key not in base or base[key] != value}
    return {
        key: _differences(base[key], value)
        if isinstance(base.get(key), Mapping) and isinstance(value, Mapping)
        else value
        for key, value in changed.items()
    }


def _merged(base: Any, over: Any) -> Any:
    if isinstance(base, Mapping) and isinstance(over, Mapping):
        return {**base, **{key: _merged(base.get(key), value) for key, value in over.items()}}
    return over
