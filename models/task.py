"""The forecasting task's fixed terms."""

from typing import Literal, get_args

Loading = Literal["tension", "shear"]
LOADINGS: tuple[Loading, ...] = get_args(Loading)

HISTORY = 5
"""Frames that a forecast sees."""

GRID = 128
"""Pixels along each side of the models' own grid."""

JUMP = 0.25
"""A step is a jump if some pixel's damage rises by more than this."""

CRACKED = 0.5
"""Damage above this counts as a crack."""

HOLE = -1.0
"""Marks an unmeasured pixel in a model's input."""
