"""The start of every transition model's script: R builds the lag itself, so that a shifted one is caught."""

from typing import Any

from most_bridge.bridge.columns import used_frame
from most_bridge.bridge.script import DATA, Script, r_call
from most_bridge.formula import Call, Formula, Name
from most_bridge.formula.factor import label


def transition_steps(fit: Any) -> tuple[Script, Name]:
    """A script whose steps leave the model's complete transitions, and their column of time since first follow-up."""
    spec = fit.spec
    every = spec.transitions(fit.frame)
    used = spec.columns(every.frame)
    transitions = every.complete(used)
    script = Script(used_frame(fit), transitions.rows, transitions.frame)
    script.packages += ["nlme", "mostbridge"]
    response, elapsed = Formula.parse(spec.formula).response, script.unused_name("elapsed")
    assert response is not None
    step = r_call(
        "most_transitions",
        DATA,
        Call("~", [script.on_every_row(response)]),
        subject=script.group(Name(spec.subject)).text,
        time=script.name(spec.time).name,
        previous=spec.previous and script.name(spec.previous).name,
        absorbing=[label(state) for state in spec.absorbing] or None,
        needed=[script.name(name).name for name in used],
        elapsed=None if elapsed == "elapsed" else elapsed,
    )
    script.step("Set each follow-up beside the state before it.", step)
    script.set_contrasts(spec.contrasts)
    return script, Name(elapsed)
