"""Wall time by stage, for metrics.json."""

import time

STAGES = ("read", "som", "rpm", "render")


class Stopwatch:
    def __init__(self) -> None:
        self._started = self._last = time.perf_counter()
        self._seconds = dict.fromkeys(STAGES, 0.0)

    def lap(self, **shares: float) -> None:
        """Charge the time since the last lap to stages, in proportion where they interleave."""
        now = time.perf_counter()
        whole = sum(shares.values()) or 1.0
        for stage, share in shares.items():
            self._seconds[stage] += (now - self._last) * share / whole
        self._last = now

    def seconds(self) -> dict[str, float]:
        seconds = self._seconds | {"total": time.perf_counter() - self._started}
        return {stage: round(value, 4) for stage, value in seconds.items()}
