"""What `torch.compile(..., options=...)` may say."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from atlas import _cache
from atlas._errors import Error

# The entries of CompileOptions that make sense for a traced graph.
_COMPILER_OPTIONS = ("precision", "checked", "tune", "tuning", "flags")


@dataclasses.dataclass(frozen=True)
class Options:
    freeze: bool = False
    """Promises that the parameters and buffers keep their values."""
    fallback: bool = True
    """Lets PyTorch run the operators that ATLAS lacks. Otherwise they are an error."""
    wait_for_errors: bool = True
    """Makes a call on a GPU that can meet bad data wait, and raise for it. Otherwise a later call raises."""
    cache: bool | str | os.PathLike[str] = True
    compiler: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    @staticmethod
    def parse(given: Mapping[str, Any]) -> "Options":
        own = [field.name for field in dataclasses.fields(Options) if field.name != "compiler"]
        if unknown := given.keys() - {*own, *_COMPILER_OPTIONS}:
            raise Error(f"unknown option '{min(unknown)}'; there are: {', '.join([*own, *_COMPILER_OPTIONS])}")
        for name in ("freeze", "fallback", "wait_for_errors"):
            if not isinstance(given.get(name, True), bool):
                raise Error(f"the option '{name}' must be True or False, not {given[name]!r}")
        compiler = {name: value for name, value in given.items() if name in _COMPILER_OPTIONS}
        return Options(**{name: value for name, value in given.items() if name in own}, compiler=compiler)

    def cache_folder(self) -> Path | None:
        return _cache.default_folder() if self.cache is True else Path(self.cache).absolute() if self.cache else None
