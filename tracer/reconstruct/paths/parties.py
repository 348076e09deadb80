"""Who outside the target it waits for: the peers that it calls, and the threads that wake it."""

import socket
from ipaddress import IPv4Address, IPv6Address

from tracer.arrays import tables
from tracer.model.records import Cause, Records
from tracer.model.requests import DETAIL_BITS, Party

MOST_OUTSIDERS = 100_000


def _address(family: int, raw: bytes, port: int) -> str:
    """A column of text has lost any zeros at its end."""
    if family == socket.AF_INET:
        return f"{IPv4Address(raw[:4].ljust(4, bytes(1)))}:{port}"
    if family == socket.AF_INET6:
        address = IPv6Address(raw[:16].ljust(16, bytes(1)))
        return f"{address.ipv4_mapped}:{port}" if address.ipv4_mapped else f"[{address}]:{port}"
    return "@" + tables.text(raw[1:]) if raw.startswith(b"\0") else tables.text(raw)


class PartyTracker:
    def __init__(self) -> None:
        self.outsiders: dict[int, int] = {}  # each one's group, by tid

    def feed(self, records: Records) -> dict[int, Party]:
        """Those that these records name, by the reason that a wait for them has."""
        seen, peers, found = records.outsider, records.peer, {}
        if len(self.outsiders) > MOST_OUTSIDERS:
            self.outsiders.clear()
        for tid, group, pid in tables.rows(seen.tid, seen.group, seen.local_pid):
            self.outsiders[tid] = group
            found[Cause.THREAD << DETAIL_BITS | group] = Party(None, group, pid or None)
        for peer, family, raw, port, group, pid in tables.rows(
            peers.peer, peers.family, peers.address, peers.port, peers.group, peers.local_pid
        ):
            found[Cause.PEER << DETAIL_BITS | peer] = Party(_address(family, raw, port), group, pid or None)
        return found
