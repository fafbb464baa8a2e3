"""The mean of any variable, with an error bar that allows for correlation and for equilibration."""

from dataclasses import dataclass
from typing import Self

from mdreduce.models.parameters import Parameter
from mdreduce.models.setting import Setting
from mdreduce.models.spectral import Mean, only_variable


@dataclass(frozen=True, kw_only=True, eq=False)
class Average(Mean):
    """A steady signal about a mean, from the time at which its first transient no longer matters."""

    @classmethod
    def for_data(cls, setting: Setting) -> Self:
        cls.Options.parse(setting.options, "options")
        variable = only_variable(setting)
        return cls(
            parameters={
                "mean": Parameter(variable),
                "equilibration_time": Parameter("time"),
                "correlation_time": Parameter("time", minimum=0),
            },
            headline=("mean", "equilibration_time", "correlation_time"),
            convention="The mean is of the rows from equilibration_time on. Over a time T it has "
            "the variance 2·correlation_time/T times that of one row.",
            variables=(variable,),
        )
