"""MODEL.toml: the name of a model and the arguments of its call."""

import difflib
import inspect
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import most_bridge
from most_bridge.cli.structure_text import read_structure
from most_bridge.errors import MostBridgeError, SpecError, refuse_past, require_choice

FORMAT = 1
MODELS = ("gls", "lme", "most", "orm", "glmm", "dynamics")
MAX_BYTES = 1_000_000


@dataclass(frozen=True)
class ModelFile:
    model: str
    arguments: dict[str, Any]

    @classmethod
    def read(cls, path: Path) -> "ModelFile":
        try:
            refuse_past(MAX_BYTES, path.stat().st_size, f"The size in bytes of {path}", "Give the model file first.")
            content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        except OSError as error:
            raise SpecError(f"Cannot read the model file {path}: {error.strerror}.") from error
        except UnicodeError as error:
            raise SpecError(f"The model file {path} is not UTF-8 text. Save it as UTF-8.") from error
        except (ValueError, RecursionError) as error:
            raise SpecError(
                f"The model file {path} is not valid TOML: {error}. "
                'Each line is a name and a value, with text in quotes, such as formula = "y ~ time".'
            ) from error
        try:
            return cls._from_content(content)
        except MostBridgeError as error:
            raise SpecError(f"In {path}: {error}") from error

    @classmethod
    def parse(cls, text: str) -> "ModelFile":
        return cls._from_content(tomllib.loads(text))

    @classmethod
    def _from_content(cls, content: dict[str, Any]) -> "ModelFile":
        version = content.pop("format", FORMAT)
        if type(version) is not int or version != FORMAT:
            raise SpecError(
                f"format is {version!r}, but this most_bridge reads format {FORMAT}. Correct it, or upgrade."
            )
        if "model" not in content:
            raise SpecError(
                f'the model is not named. Add a line such as model = "gls"; the models are {", ".join(MODELS)}.'
            )
        model = content.pop("model")
        require_choice("model", model, MODELS)
        _check_names(model, content)
        # In the other models, weights is the name of a column.
        for name in ("correlation", "random", *(["weights"] if model in ("gls", "lme") else [])):
            if name in content:
                content[name] = read_structure(content[name])
        return cls(model, content)

    def fit(self, table: Any) -> Any:
        return getattr(most_bridge, self.model)(data=table, **self.arguments)


def _check_names(model: str, given: Iterable[str]) -> None:
    parameters = dict(inspect.signature(getattr(most_bridge, model)).parameters)
    del parameters["data"]
    for name in given:
        if name not in parameters:
            near = difflib.get_close_matches(name, parameters, n=1)
            hint = f"Did you mean {near[0]!r}?" if near else f"It takes {', '.join(parameters)}."
            raise SpecError(f"{model} has no argument {name!r}. {hint}")
    missing = [name for name, found in parameters.items() if found.default is found.empty and name not in given]
    if missing:
        raise SpecError(f"{model} also needs {' and '.join(missing)}.")
