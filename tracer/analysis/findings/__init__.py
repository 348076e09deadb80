"""Each rule is named after its code, and returns the evidence and the advice if it fires."""

from tracer.analysis.advice import COMMAND
from tracer.analysis.evidence import Evidence
from tracer.analysis.findings import placement, quota, trace
from tracer.analysis.verdict import Verdict
from tracer.tables import Json

# The most particular come first.
RULES = (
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
    quota.harmless_throttling,
    trace.limit_changed,
    trace.multiplexed,
    trace.listen_overflow,
)


def _described(code: str, text: str, advice: str) -> Json:
    prose, _, command = advice.partition(COMMAND)
    return {"code": code, "text": text, "advice": prose + command, "command": command or None}


def find(evidence: Evidence, verdict: Verdict) -> list[Json]:
    return [_described(rule.__name__, *found) for rule in RULES if (found := rule(evidence, verdict))]
