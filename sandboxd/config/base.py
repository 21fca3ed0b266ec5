"""What all sections of the configuration share."""

import difflib
import os
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator

from sandboxd.errors import Unavailable


class Section(BaseModel):
    """A table of the configuration file. Each field's docstring is its line in the reference."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True, validate_default=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, data: Any) -> Any:
        for key in data if isinstance(data, dict) else ():
            if key not in cls.model_fields:
                near = difflib.get_close_matches(key.lower(), cls.model_fields, n=1)
                hint = f"did you mean {near[0]!r}?" if near else f"the keys are {', '.join(cls.model_fields)}"
                raise ValueError(f"unknown key {key!r}; {hint}")
        return data


def read_secret(env: str | None, file: Path | None) -> str | None:
    """The secret in `file`, or else in the variable `env`. It is read at each use, so a rotation needs no restart."""
    if file is None:
        return (os.environ.get(env, "").strip() or None) if env else None
    try:
        return file.expanduser().read_text(encoding="utf-8-sig").strip() or None
    except (OSError, UnicodeError) as error:
        raise Unavailable("missing_key", f"cannot read the secret file {file}: {error}") from error
