"""What dropped transitions do to a model with a random effect."""

from dataclasses import replace

import numpy as np

from most_bridge.transition.table import Transitions

NOTABLE_SHARE_AFTER_GAPS = 0.02


def noting_gaps(used: Transitions, every: Transitions) -> Transitions:
    """`used`, with a note if many series resume after a transition of `every` that was dropped.

    The outcome that a series resumes from is conditioned on, as if it said nothing of the subject's random effect.
    """
    if used is every:
        return used
    kept = np.isin(every.rows, used.rows)
    resumed = kept[1:] & ~kept[:-1] & (np.diff(every.subject.codes) == 0)
    share = resumed.sum() / len(used.rows)
    if share < NOTABLE_SHARE_AFTER_GAPS:
        return used
    note = (
        f"{share:.0%} of the transitions follow one that was dropped. Beside a random effect, that biases the fit "
        "towards a larger lag effect. Check the conclusions on subjects without gaps, or after multiple imputation."
    )
    return replace(used, notes=(*used.notes, note))
