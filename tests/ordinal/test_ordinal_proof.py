"""The comparison with R can fail: each defect planted in the ordinal engine is a mismatch in the right layer."""

import pytest

import most_bridge as mb
from most_bridge.bridge import Worker
from most_bridge.harness import ask_r, check_golden, judge
from most_bridge.likelihood.ordinal import links, marginal, search, settling
from most_bridge.models.ordinal import design as ordinal_design, fit as ordinal_fit
from most_bridge.structures.loading import DecayLoading
from validation.catalogue import cases


def swapped_gumbel_links(patch):
    patch.setattr(links.LogLog, "shifting_terms", lambda self, *arguments: self.mirror.shifting_terms(*arguments))


def too_few_nodes(patch):
    patch.setattr(settling, "SETTLED", 10.0)


def loading_one_visit_late(patch):
    index = DecayLoading._index
    patch.setattr(DecayLoading, "_index", lambda self, elapsed: index(self, elapsed + self.tick))


def partial_effect_at_the_wrong_level(patch):
    position = ordinal_design.Outcome.intercept_of
    patch.setattr(ordinal_design.Outcome, "intercept_of", lambda self, level: position(self, level) - 1)


def rho_left_at_its_start(patch):
    solve = search._Search.solve
    patch.setattr(search._Search, "solve", lambda self, x, box, *rest: solve(self, x, box.holding(-1, x[-1]), *rest))


def errors_not_clustered(patch):
    patch.setattr(ordinal_fit.OrdinalFit, "_covariance", property(lambda self: self._model_covariance))


def errors_as_if_the_effects_were_known(patch):
    def uncertainty_of_the_fixed_part_alone(self):
        covariance = model_covariance.func(self)
        covariance.corner[:-3, :-3] = self._fixed_inverse
        return covariance

    model_covariance = ordinal_fit.OrdinalFit._model_covariance
    patch.setattr(ordinal_fit.OrdinalFit, "_model_covariance", property(uncertainty_of_the_fixed_part_alone))


def information_without_the_loadings_bend(patch):
    bend = marginal.MarginalLikelihood._bend
    patch.setattr(marginal.MarginalLikelihood, "_bend", lambda *arguments: 0 * bend(*arguments))


DEFECTS = [
    ("cav-orm-loglog", swapped_gumbel_links, "likelihood"),
    ("ordinal-random-weights", too_few_nodes, "likelihood"),
    ("ordinal-most-decay", loading_one_visit_late, "likelihood"),
    ("ordinal-most-decay-partial", partial_effect_at_the_wrong_level, "likelihood"),
    ("ordinal-most-decay", rho_left_at_its_start, "optimum"),
    ("cav-most-clustered", errors_not_clustered, "intervals"),
    ("ordinal-most-decay", errors_as_if_the_effects_were_known, "intervals"),
    ("ordinal-most-decay", information_without_the_loadings_bend, "intervals"),
]
LIVE = (swapped_gumbel_links, too_few_nodes, rho_left_at_its_start, errors_not_clustered)


@pytest.mark.parametrize(("name", "plant", "layer"), DEFECTS, ids=[plant.__name__ for _, plant, _ in DEFECTS])
def test_a_golden_catches_a_planted_defect(name, plant, layer, monkeypatch):
    plant(monkeypatch)
    check = check_golden(cases()[name].fit(), cases()[name].golden)
    assert (check.verdict, check.layer) == ("mismatch", layer), check


@pytest.mark.needs_r
@pytest.mark.parametrize(("name", "plant", "layer"), [defect for defect in DEFECTS if defect[1] in LIVE])
def test_r_catches_a_planted_defect(name, plant, layer, monkeypatch):
    plant(monkeypatch)
    fit = cases()[name].fit()
    check = judge(fit, ask_r(fit))
    assert (check.verdict, check.layer) == ("mismatch", layer), check


@pytest.mark.needs_r
def test_awkward_names_reach_r(rows):
    table = rows.rename(columns={"y": "the state", "x": "age (y)", "id": "who?", "count": "n rows", "tx": "level"})
    options = {"weights": "n rows", "cluster": "who?"}
    for more in ({}, {"partial": "~ level", "constraint": [5]}):
        check = mb.validate(mb.orm("`the state` ~ `age (y)` + level", table.assign(unused=None), **options, **more))
        assert check.verdict == "match", check


@pytest.mark.needs_r
def test_to_r_runs_as_it_stands(tmp_path):
    names = [
        "cav-orm-splines",
        "cav-most-clustered",
        "cav-orm-partial-free",
        "ordinal-most-flat",
        "ordinal-most-untidy",
    ]
    with Worker(directory=tmp_path) as r:
        for name in names:
            fit = cases()[name].fit()
            ending = 'as.numeric(if (inherits(fit, "mostOrdinal")) fit$logLik else logLik(fit))\n'
            (tmp_path / "fit.R").write_text(fit.to_r() + ending)
            assert r.call("base::source", file="fit.R")["value"] == pytest.approx(fit.llf, abs=1e-4), name


@pytest.mark.needs_r
@pytest.mark.parametrize(("link", "family"), [("logit", "logistic"), ("cloglog", "cloglog")])
def test_residuals_are_those_of_rms(rows, link, family, tmp_path):
    rows.to_csv(tmp_path / "rows.csv")
    fit = f'rms::orm(y ~ yprev + tx + x, read.csv("rows.csv"), family = "{family}", x = TRUE, y = TRUE, eps = 1e-9)'
    (tmp_path / "fit.R").write_text(f'as.numeric(residuals({fit}, type = "li.shepherd"))\n')
    with Worker(directory=tmp_path) as r:
        expected = r.call("base::source", file="fit.R")["value"]
    assert mb.orm("y ~ yprev + tx + x", rows, link=link).residuals().to_numpy() == pytest.approx(expected, abs=1e-5)
