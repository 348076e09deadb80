"""The quota went to something other than the service's own work."""

from tracer.diagnose.advice import Advice
from tracer.diagnose.findings.rule import Found
from tracer.diagnose.verdict import LITTLE_FOR_REQUESTS, MOSTLY, Diagnosis
from tracer.measure.evidence import Evidence
from tracer.measure.families import by_family, requests_share
from tracer.units import SECOND, show_share, show_time

OTHERS_SHARE = 0.25  # enough that moving them out would be felt
# Pages for each second of the target's CPU time. Each costs microseconds, so this many take a tenth of it or more.
THRASHING = 20_000


def memory_pressure(evidence: Evidence, diagnosis: Diagnosis) -> Found | None:
    path = max(evidence.refault_rates, key=evidence.refault_rates.__getitem__, default="")
    rate, cpus = evidence.refault_rates.get(path, 0) * SECOND, evidence.usage.target.running / max(evidence.duration, 1)
    if not cpus or rate < THRASHING * cpus:
        return None
    return Found(
        f"Memory pressure: {path} evicts and reads back {rate:,.0f} pages a second under its memory limit, which takes "
        "both CPU time and I/O.",
        Advice(f"Raise the memory limit of {path}, not its CPU limit."),
    )


def quota_spent_by_others(evidence: Evidence, diagnosis: Diagnosis) -> Found | None:
    if diagnosis.culprit is None:
        return None
    spending = evidence.spending_of(diagnosis.culprit)
    if (share := spending.by_others.total() / max(spending.by_name.total(), 1)) < OTHERS_SHARE:
        return None
    ((name, cpu),), group = spending.by_others.most_common(1), evidence.name(diagnosis.culprit)
    return Found(
        f"Processes outside the target used {show_share(share)} of the quota of {group} in throttled periods; "
        f"{name} alone used {show_time(cpu)}.",
        Advice(f"Move {name} out of {group}, or give it a smaller limit of its own.") if share >= MOSTLY else None,
    )


def quota_spent_on_other_work(evidence: Evidence, diagnosis: Diagnosis) -> Found | None:
    if diagnosis.culprit is None or not diagnosis.is_of_requests or quota_spent_by_others(evidence, diagnosis):
        return None
    share, families = requests_share(evidence, diagnosis.culprit), by_family(evidence, diagnosis.culprit)
    if share is None or share > LITTLE_FOR_REQUESTS or not families:
        return None
    (((name, _), cpu),) = families.most_common(1)
    return Found(
        f"Requests used only {show_share(share)} of the CPU time under the limit. In throttled periods "
        f"{show_share(cpu / families.total())} of the quota went to {name}.",
        Advice(
            f"See whether {name} spins or polls between requests, and if so turn that off, since it would use up a "
            "higher limit too. Raise the limit only if that work is needed."
        ),
    )


def is_spent_otherwise(evidence: Evidence, diagnosis: Diagnosis) -> bool:
    return any(
        rule(evidence, diagnosis) for rule in (memory_pressure, quota_spent_by_others, quota_spent_on_other_work)
    )
