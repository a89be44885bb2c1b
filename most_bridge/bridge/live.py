"""Objects of an R that the caller has started with rpy2 in this process."""

import os
from typing import Any

_SAVE = """function(fit, data, path) {
  if (is.null(data) && is.list(fit) && is.null(fit[["data"]]) && is.call(fit$call)) {
    data <- tryCatch(eval(fit$call$data, environment(formula(fit))), error = function(condition) NULL)
  }
  saveRDS(structure(list(fit = fit, data = if (is.data.frame(data)) data), class = "captureLive"), path)
}"""


def is_r_object(value: Any) -> bool:
    return any(kind.__module__.startswith("rpy2.") for kind in type(value).__mro__)


def save_live_fit(fit: Any, data: Any, path: str | os.PathLike[str]) -> None:
    """Write a fit for the worker to read, with the table that its call names unless `data` is an R table."""
    import rpy2.rinterface as ri

    ri.evalr(_SAVE)(fit, ri.NULL if data is None else data, ri.StrSexpVector([os.fspath(path)]))  # type: ignore[operator]
