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
LINEAR = ("gls", "lme")
MAX_BYTES = 1_000_000


@dataclass(frozen=True)
class ModelFile:
    model: str
    arguments: dict[str, Any]
    inference: str | None = None
    cluster: str | None = None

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
        inference, cluster = _inference(content) if model in LINEAR else (None, None)
        _check_names(model, content)
        # In the other models, weights is the name of a column.
        for name in ("correlation", "random", *(["weights"] if model in LINEAR else [])):
            if name in content:
                content[name] = read_structure(content[name])
        return cls(model, content, inference, cluster)

    def fit(self, table: Any) -> Any:
        fit = getattr(most_bridge, self.model)(data=table, **self.arguments)
        return fit if self.inference is None else fit.inference(self.inference, self.cluster)


def _inference(content: dict[str, Any]) -> tuple[str | None, str | None]:
    """Take out the arguments of `fit.inference`, so that a mistake in them is found before the fit."""
    method, cluster = content.pop("inference", None), content.pop("cluster", None)
    if method is not None:
        from most_bridge.models.linear.inference import METHODS

        require_choice("inference", method, METHODS)
    elif cluster is not None:
        raise SpecError('cluster applies to robust standard errors. Add a line such as inference = "bias-reduced".')
    return method, cluster


def _check_names(model: str, given: Iterable[str]) -> None:
    parameters = dict(inspect.signature(getattr(most_bridge, model)).parameters)
    del parameters["data"]
    known = [*parameters, *("inference", "cluster") * (model in LINEAR)]
    for name in given:
        if name not in known:
            near = difflib.get_close_matches(name, known, n=1)
            hint = f"Did you mean {near[0]!r}?" if near else f"It takes {', '.join(known)}."
            raise SpecError(f"{model} has no argument {name!r}. {hint}")
    missing = [name for name, found in parameters.items() if found.default is found.empty and name not in given]
    if missing:
        raise SpecError(f"{model} also needs {' and '.join(missing)}.")
