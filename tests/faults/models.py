"""One small study that every model can fit, and what any fit must be able to do."""

import contextlib
import pickle
import warnings

import numpy as np
import pandas as pd

import most_bridge as mb

OUTCOMES = ("y", "state", "count", "event")
SERIES = {"subject": "id", "time": "time"}
FORM = "~ time | id"
TERMS = "x + arm + time"


def study(subjects=24, visits=5, seed=1):
    """Values are multiples of 1/1024, so that adding a large number to them loses no digit."""
    random = np.random.default_rng(seed)
    effect, x = random.normal(size=subjects), random.normal(size=(subjects, visits))
    y = 0.3 * x + random.normal(size=(subjects, visits)) + effect[:, None]
    for visit in range(1, visits):
        y[:, visit] += 0.4 * y[:, visit - 1]
    x, y = (np.round(values.ravel() * 1024) / 1024 for values in (x, y))
    ids = np.repeat(np.arange(1, subjects + 1), visits)
    columns = {"id": ids, "time": np.tile(np.arange(visits), subjects) * 1.0, "arm": np.where(ids % 2, "a", "b")}
    columns |= {"x": x, "y": y, "state": np.digitize(y, [-1.2, 0, 1.2]) + 1}
    columns |= {"count": random.poisson(np.exp(1 + 0.4 * y)), "event": (y + random.normal(size=len(y)) > 0) * 1}
    return pd.DataFrame(columns)


def _gls(**structures):
    return lambda data, terms=TERMS: mb.gls(f"y ~ {terms}", data, **structures)


def _most(outcome, **options):
    return lambda data, terms=TERMS: mb.most(f"{outcome} ~ yprev + {terms}", data, **SERIES, **options)


def _glmm(outcome, **options):
    return lambda data, terms=TERMS: mb.glmm(f"{outcome} ~ {terms}", data, random="~ 1 | id", **options)


MODELS = {
    "gls-floor": _gls(correlation=mb.corFloorExp(form=FORM)),
    "gls-car1": _gls(correlation=mb.corCAR1(form=FORM), weights=mb.varIdent(form="~ 1 | arm")),
    "lme": lambda data, terms=TERMS: mb.lme(f"y ~ {terms}", data, random=FORM),
    "orm": lambda data, terms=TERMS: mb.orm(f"state ~ {terms}", data),
    "orm-random": lambda data, terms=TERMS: mb.orm(f"state ~ {terms}", data, random="~ 1 | id"),
    "most-linear": _most("y", family="gaussian"),
    "most-ordinal": _most("state", loading="step"),
    "most-window": _most("y", family="gaussian", loading="flat", memory="window"),
    "most-volatility": _most("state", loading="none", volatility="subject"),
    "glmm-poisson": _glmm("count", family="poisson", correlation=mb.corCAR1(form=FORM)),
    "glmm-binomial": _glmm("event", family="binomial"),
    "glmm-pql": _glmm("count", family="poisson", method="PQL"),
    "dynamics": lambda data, terms=None: mb.dynamics("y", data, **SERIES),
}
WITHOUT_LIKELIHOOD = ("glmm-pql", "dynamics")


@contextlib.contextmanager
def no_warnings():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        yield


def fit_or_refusal(name, data, terms=TERMS):
    """A sound fit, or the error that refused one. Any other error, and any warning, gets through."""
    with no_warnings():
        try:
            fit = MODELS[name](data, terms)
        except mb.MostBridgeError as error:
            return error
        assert fit.converged
        assert name in WITHOUT_LIKELIHOOD or np.isfinite(fit.llf)
        table, notes = fit.tidy().set_index(["component", "name"]), " ".join(fit.notes)
        assert not table["estimate"].isna().any() or fit.unidentified or fit.boundary
        for key, se in table["se"].items():
            explained = key in (*fit.boundary, *fit.unidentified) or "Separation" in notes or name == "dynamics"
            assert 0 < se < np.inf or explained, (key, notes)
        assert str(pickle.loads(pickle.dumps(fit)).summary()) == str(fit.summary())
        for use in (fit.predict, lambda: fit.predict(data), lambda: fit.simulate(seed=1)):
            with contextlib.suppress(mb.MostBridgeError):
                use()
        return fit
