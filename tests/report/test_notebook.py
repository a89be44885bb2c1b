import most_bridge as mb
from most_bridge import notebook
from most_bridge.harness import judge


def test_a_fit_shows_its_notes_before_its_numbers_and_users_text_as_text(parse):
    table = mb.datasets.load("Orthodont").rename(columns={"age": "<script>$a$"})
    table.loc[0, "distance"] = None
    page = parse(mb.gls("distance ~ `<script>$a$`", table)._repr_html_())
    assert "script" not in page.tags
    assert "tex2jax_ignore" in page.elements[0][1]["class"]
    assert page.text.index("1 row with an empty cell dropped") < page.text.index("Coefficients")
    assert page.row("`<script>$a$`")


def test_a_mismatch_does_not_look_like_a_match(checked):
    fit, check = checked
    shown = [each._repr_html_() for each in (check, judge(fit.update(method="ML"), check.reference))]
    assert [notebook.COLOURS["good"] in each for each in shown] == [True, False]
    assert [notebook.COLOURS["bad"] in each for each in shown] == [False, True]
