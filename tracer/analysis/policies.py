"""The scheduling policies that CPU limits do not hold. Their threads are neither charged nor throttled."""

import numpy as np

from tracer.records import C
from tracer.tables import Array

EXEMPT = {
    C.POLICY_FIFO: "SCHED_FIFO",
    C.POLICY_RR: "SCHED_RR",
    C.POLICY_DEADLINE: "SCHED_DEADLINE",
    C.POLICY_EXT: "sched_ext",
}
BPF_SCHEDULER = EXEMPT[C.POLICY_EXT]


def is_exempt(policies: Array) -> Array:
    return np.isin(policies, list(EXEMPT))
