"""The findings. docs/findings.md says when each fires."""

from tracer.diagnose.findings import placement, quota, trace, waiting
from tracer.diagnose.findings.rule import Rule
from tracer.diagnose.verdict import Diagnosis
from tracer.measure.evidence import Evidence
from tracer.model.summary import Finding

# The most particular come first.
RULES: tuple[Rule, ...] = (
    trace.events_lost,
    placement.threads_split,
    quota.quota_spent_by_others,
    quota.ancestor_limit,
    quota.request_exceeds_quota,
    quota.too_many_threads,
    quota.low_average_use,
    quota.quota_exhausted,
    placement.low_weight,
    placement.pinned,
    waiting.waits_outside,
    quota.harmless_throttling,
    trace.limit_changed,
    trace.multiplexed,
    trace.listen_overflow,
)


def find(evidence: Evidence, diagnosis: Diagnosis) -> list[Finding]:
    return [
        Finding(rule.__name__, found.text, found.advice.words + (found.advice.command or ""), found.advice.command)
        for rule in RULES
        if (found := rule(evidence, diagnosis))
    ]
