"""How hard a model reasons, in one vocabulary for every harness."""

from typing import Literal, get_args

Thinking = Literal["off", "minimal", "low", "medium", "high", "xhigh", "max"]
THINKING_LEVELS: tuple[str, ...] = get_args(Thinking)
