"""What the reader should know about a log, and where the sockets show more than it does."""

from tracer.logs.log import Log, show_left_out
from tracer.logs.placement import USUAL_SKEW
from tracer.measure.evidence import Evidence
from tracer.measure.latencies import Latencies
from tracer.model.summary import LoggedRequests
from tracer.units import MS, SECOND, counted, show_time

# The sockets' p99 must be this many times the log's, and this much more, before the log is said to miss something.
FAR_SLOWER, NOTABLY_SLOWER = 2, 5 * MS
NOTABLE_STALL = MS


def _of_sockets(evidence: Evidence) -> Latencies:
    return max(evidence.ports.paired(), evidence.ports.unread(), key=lambda each: each.total)


def misses_the_stalls(log: Log, logged: Latencies, evidence: Evidence) -> bool:
    """A server starts its clock at the read, and a throttled one cannot read."""
    sockets = _of_sockets(evidence)
    held = sockets.tail().throttled if sockets.total else 0
    is_blind = held >= NOTABLE_STALL and logged.tail().throttled < held / FAR_SLOWER
    return log.format.is_access_log and (is_blind or not sum(logged.tail()))


def notes_on(log: Log, logged: Latencies, figures: LoggedRequests, evidence: Evidence, is_blind: bool) -> list[str]:
    """`is_blind` if the log misses the stalls."""
    notes = [
        f"Read {counted(figures.count, 'request')} from {log.name} ({log.format.name}); clock offset "
        f"{round(figures.clock_offset_ns / SECOND, 4) or 0:+.4f}s, {figures.clock_offset_is}."
    ]
    if (
        log.clock.kind == "wall"
        and figures.clock_offset_is == "estimated"
        and abs(figures.clock_offset_ns) > USUAL_SKEW
    ):
        notes.append("That is far for synchronised clocks: check that the log is of this run.")
    if figures.outside:
        notes.append(f"Left out {counted(figures.outside, 'logged request')} from outside the traced time.")
    if log.format.stamps == "either":
        how = "assumed" if figures.clock_offset_is == "assumed" else "found from the trace"
        notes.append(f"Its times are the {figures.stamps}s of the requests, as {how}.")
    if log.left_out:
        notes.append(f"Left out {show_left_out(log)}.")
    if log.cut_lines:
        notes.append(f"Dropped 1 line of {log.name}: the last is cut short.")
    paired = evidence.ports.paired()
    if is_blind:
        notes.append("The verdict is from the sockets: a server's own log misses the time before it reads.")
    elif log.format.omits_failures and paired.total > paired.count:
        notes.append(
            f"{log.format.name} does not log requests that time out or fail, and the sockets show "
            f"{counted(paired.total - paired.count, 'incomplete request')}. Leave out --requests to count them."
        )
    elif (paired.p99 or 0) > FAR_SLOWER * (logged.p99 or 0) + NOTABLY_SLOWER:
        lacks = "the time before it reads" if log.format.is_access_log else "some of that time, such as handshakes"
        notes.append(f"The sockets show a p99 of {show_time(paired.p99)}: the log misses {lacks}.")
    return notes
