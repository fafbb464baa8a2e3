"""Every line of a signal, in equilibrium or ringing down."""

from dataclasses import dataclass
from typing import Self

from pydantic import Field

from mdreduce.config.section import Section
from mdreduce.models.parameters import Parameter
from mdreduce.models.setting import Setting
from mdreduce.models.spectral import MOST_LINES, Lines


@dataclass(frozen=True, kw_only=True, eq=False)
class Modes(Lines):
    """A sum of damped oscillators, driven by noise and free to start anywhere, on a smooth background."""

    class Options(Section):
        lines: int | None = Field(None, ge=1, le=MOST_LINES)

    @classmethod
    def for_data(cls, setting: Setting) -> Self:
        # Until the data have been searched, the config may name any line.
        lines = cls.Options.parse(setting.options, "options").lines or MOST_LINES
        return cls(
            parameters={
                "omega": Parameter("1/time", minimum=0, angular=True, shape=lines),
                "decay_rate": Parameter("1/time", minimum=0, shape=lines),
            },
            headline=[f"{name}_{n}" for n in range(1, lines + 1) for name in ("omega", "decay_rate")],
            convention="Line i rings down as exp(−decay_rate_i·t)·cos(omega_i·t), so its energy's lifetime "
            "is 1/(2·decay_rate_i).",
            variables=tuple(setting.observed),
            lines=lines,
        )
