"""A limit on how fast new work starts.

Long samples that start together fill the cache together, and end together. The hole that they leave then invites the
next crowd, and each such wave ends in pauses. Spreading the starts breaks the cycle.
"""

from evalrun.scheduling.lengths import Flags, Floats

_RATE = 2.0
"""In caches: the token-steps that may start in one step, over those that the engine can serve in it."""
_BURST_SAMPLES = 3
"""Of full length. A small cache has to refill at once."""


class Inflow:
    """A token bucket, in expected token-steps."""

    def __init__(self, kv_tokens: int, limit_tokens: int) -> None:
        self._token_steps_per_step = _RATE * kv_tokens
        self._credit = self._most_credit = _BURST_SAMPLES * limit_tokens**2 / 2

    def observe(self, steps: int) -> None:
        self._credit = min(self._credit + steps * self._token_steps_per_step, self._most_credit)

    def allows(self, token_steps: Floats) -> Flags:
        """Whether each may start after those before it. One that brings no new work always may."""
        allowed: Flags = (token_steps.cumsum() - token_steps <= self._credit) | (token_steps == 0)
        return allowed

    def spend(self, token_steps: float) -> None:
        self._credit -= token_steps
