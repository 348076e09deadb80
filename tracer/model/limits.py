"""A cgroup's CPU settings."""

from dataclasses import dataclass

from tracer.units import MS, SECOND

SHORTEST_PERIOD, LONGEST_PERIOD = MS, SECOND  # that the kernel takes
USUAL_PERIOD = 100 * MS


@dataclass(frozen=True)
class CpuLimits:
    quota: int  # nanoseconds of CPU time in each period; 0 for no limit
    period: int
    burst: int  # how much unused quota may be saved up
    shares: int  # its weight, on v1's scale

    @property
    def cpus(self) -> float | None:
        """None if there is no limit."""
        return self.quota / self.period if self.quota and self.period else None


NO_LIMITS = CpuLimits(0, 0, 0, 0)


class PublishedQuota:
    """For results that give a limit in microseconds, as cgroupfs does."""

    quota_us: int | None
    period_us: int | None

    @property
    def cpus(self) -> float | None:
        return self.quota_us / self.period_us if self.quota_us and self.period_us else None


def weight_of(shares: int) -> int:
    """The same weight on v2's scale."""
    return max(round(shares * 100 / 1024), 1)
