"""What a rule is: a function, named after its code, that returns a Found if it fires."""

from collections.abc import Callable
from dataclasses import dataclass

from tracer.diagnose.advice import Advice
from tracer.diagnose.verdict import Diagnosis
from tracer.measure.evidence import Evidence


@dataclass(frozen=True)
class Found:
    text: str  # the evidence
    advice: Advice | None = None


Rule = Callable[[Evidence, Diagnosis], Found | None]
