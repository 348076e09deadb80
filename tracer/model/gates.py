"""A condition on a figure, as --fail-if and --target take it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Gate:
    text: str  # as the user wrote it
    metric: str  # a percentile, a part, or rps
    operator: str
    bound: float
    is_change: bool  # it is about the difference between two runs
    is_relative: bool  # as a share of the first

    def holds(self, value: float) -> bool:
        if value == self.bound:
            return self.operator.endswith("=")
        return (value > self.bound) == self.operator.startswith(">")
