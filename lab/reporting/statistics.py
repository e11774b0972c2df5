"""Rates, their intervals, and the tests that compare two of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import exp, fsum, lgamma, sqrt

ALPHA = 0.05
_Z = 1.959963984540054
"""The normal quantile of 1 - ALPHA / 2."""


@dataclass(frozen=True, slots=True)
class Rate:
    count: int
    total: int

    @property
    def value(self) -> float | None:
        return self.count / self.total if self.total else None

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% Wilson score interval, or (0, 1) if `total` is 0."""
        count, total = self.count, self.total
        if not total:
            return 0.0, 1.0
        centre = (count + _Z**2 / 2) / (total + _Z**2)
        half_width = _Z * sqrt(count * (total - count) / total + _Z**2 / 4) / (total + _Z**2)
        return (centre - half_width if count else 0.0), (centre + half_width if count < total else 1.0)


def compute_fisher_p_value(first: Rate, second: Rate) -> float:
    """Return the two-sided p-value of Fisher's exact test for the rates `first` and `second`."""
    event_count = first.count + second.count
    log_table_count = _compute_log_binomial(first.total + second.total, event_count)

    def compute_log_probability(count: int) -> float:
        return (
            _compute_log_binomial(first.total, count)
            + _compute_log_binomial(second.total, event_count - count)
            - log_table_count
        )

    # The tolerance covers rounding differences between tables of equal probability.
    bound = compute_log_probability(first.count) + 1e-7
    log_probabilities = map(
        compute_log_probability, range(max(0, event_count - second.total), min(event_count, first.total) + 1)
    )
    return min(1.0, fsum(exp(value) for value in log_probabilities if value <= bound))


def adjust_holm(p_values: Sequence[float]) -> list[float]:
    """Return `p_values` adjusted by Holm's method, which controls the family-wise error rate."""
    adjusted = [0.0] * len(p_values)
    running_maximum = 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        running_maximum = adjusted[index] = max(running_maximum, min(1.0, (len(p_values) - rank) * p_values[index]))
    return adjusted


def _compute_log_binomial(total: int, count: int) -> float:
    return lgamma(total + 1) - lgamma(count + 1) - lgamma(total - count + 1)
