"""Two runs side by side. `diff --json` prints this."""

from dataclasses import dataclass

from tracer.model.summary import Summary


@dataclass(frozen=True)
class Change:
    metric: str
    before: float | None
    after: float | None
    change: float | None
    relative: float | None  # as a share of `before`
    significant: bool | None  # more than the runs vary within themselves; None if there is no telling
    before_is_lower_bound: bool = False
    after_is_lower_bound: bool = False


@dataclass(frozen=True)
class Comparison:
    before: Summary
    after: Summary
    changes: list[Change]
    changed_most: str | None  # the part of a request with the largest significant change
    dominant: str | None  # the largest part of the tail, afterwards
