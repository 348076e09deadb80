"""The findings, and which of them gives the action. docs/findings.md says when each fires."""

from tracer.diagnose.findings import placement, quota, spending, trace, waiting
from tracer.diagnose.findings.rule import Found, Rule
from tracer.diagnose.verdict import Diagnosis
from tracer.measure.evidence import Evidence
from tracer.model.summary import Action, Finding

# If they have advice, these come before a higher limit, since what uses up the quota is not the service's own demand.
BEFORE_THE_LIMIT = (
    placement.threads_split,
    spending.memory_pressure,
    spending.quota_spent_by_others,
    spending.quota_spent_on_other_work,
)
ON_THE_LIMIT = (
    quota.ancestor_limit,
    quota.request_exceeds_quota,
    quota.too_many_threads,
    quota.low_average_use,
    quota.quota_exhausted,
)
AFTER_THE_LIMIT = (placement.low_weight, placement.pinned, waiting.waits_outside, trace.listen_overflow)
# Their advice is on how to read or take the trace, and changes nothing on the host.
REMARKS = (trace.events_lost, quota.harmless_throttling, trace.limit_changed, trace.multiplexed)


def _own_action(found: dict[Rule, Found], rules: tuple[Rule, ...]) -> tuple[Action, tuple[Rule, ...]] | None:
    for rule in rules:
        if rule in found and (advice := found[rule].advice):
            return Action(advice.words.rstrip(), advice.command), (rule,)
    return None


def find(evidence: Evidence, diagnosis: Diagnosis, on_the_limit: Action | None) -> tuple[list[Finding], Action | None]:
    """Only the findings that speak for the action carry it as their advice."""
    rules = (*REMARKS, *BEFORE_THE_LIMIT, *ON_THE_LIMIT, *AFTER_THE_LIMIT)
    found: dict[Rule, Found] = {rule: each for rule in rules if (each := rule(evidence, diagnosis))}
    action, reasons = (
        _own_action(found, BEFORE_THE_LIMIT)
        or (on_the_limit and (on_the_limit, ON_THE_LIMIT))
        or _own_action(found, AFTER_THE_LIMIT)
        or (None, ())
    )

    def finding(rule: Rule, each: Found) -> Finding:
        if action and rule in reasons:
            return Finding(rule.__name__, each.text, action.in_full, action.command)
        return Finding(rule.__name__, each.text, each.advice.words if each.advice and rule in REMARKS else "", None)

    return [finding(*each) for each in found.items()], action
