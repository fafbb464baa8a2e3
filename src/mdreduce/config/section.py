"""What every section of the config shares: no unknown keys, and errors in the user's terms."""

import reprlib
from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator
from pydantic_core import ErrorDetails

from mdreduce.config.limits import check_size
from mdreduce.core.errors import InputError, suggest


def as_list(value: Any) -> Any:
    return list(value) if isinstance(value, list | tuple) else [value]


# One name, or a list of them.
Names = Annotated[list[str], BeforeValidator(as_list)]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        serialize_by_alias=True,
        frozen=True,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
        allow_inf_nan=False,
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        keys = [field.alias or name for name, field in cls.model_fields.items()]
        for key in given:
            if key not in keys:
                raise ValueError(f"unknown key {key!r}. {suggest(str(key), keys)}")
        # A key with nothing after its colon means the default.
        return {key: value for key, value in given.items() if value is not None}

    @classmethod
    def parse(cls, given: Any, where: str = "") -> Self:
        """The validated section, or an `InputError` that names the first key at fault, after `where`."""
        check_size(given, where)
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            raise InputError(_describe(error.errors()[0], where)) from None


def _describe(problem: ErrorDetails, where: str) -> str:
    key = ".".join(str(part) for part in (where, *problem["loc"]) if part != "")
    if problem["type"] == "missing":
        message = "this key is required. Add it."
        if problem["loc"][-1] == "ensemble":
            message += " If the ensemble is called null, put that in quotes."
    elif problem["type"] == "value_error":
        message = str(problem["ctx"]["error"])
    elif problem["type"] == "literal_error":
        choices = problem["ctx"]["expected"].replace(" or ", ", ").replace("'", "").split(", ")
        message = f"unknown value {problem['input']!r}. {suggest(str(problem['input']), choices)}"
    elif problem["type"] == "string_type" and isinstance(problem["input"], bool):
        message = "YAML reads yes, no, on, off, true and false as truth values. Put this name in quotes."
    elif problem["type"] == "string_type" and problem["input"] is None:
        message = "YAML reads null, ~ and an empty entry as no value. Put this name in quotes."
    elif problem["type"] == "too_long":
        message = f"it has more than the limit of {problem['ctx']['max_length']:,} entries. Give fewer."
    elif problem["type"] == "less_than_equal":
        message = (
            f"the limit is {problem['ctx']['le']:,}, but it is {problem['input']}. Give a smaller value."
        )
    else:
        message = f"{problem['msg']}, but it is {reprlib.repr(problem['input'])}."
    return f"{key}: {message}" if key else message
