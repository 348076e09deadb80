"""Times, CPU limits and sizes as people write them."""

import os
import re

US = 1_000
MS = 1_000_000
SECOND = 1_000_000_000
TIME_UNITS = {"ns": 1, "us": US, "µs": US, "ms": MS, "s": SECOND, "m": 60 * SECOND, "h": 3600 * SECOND}
SIZE_UNITS = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40}
NUMBER = r"(\d{1,15}(?:\.\d*)?|\.\d+)"
LONGEST_TIME = 1 << 62


def parse_time(text: str) -> int:
    """Nanoseconds from '250ms', '1m30s' or a bare number of seconds."""
    sign, body = (-1 if text.strip().startswith("-") else 1), text.replace(" ", "").lower().lstrip("+-")
    if re.fullmatch(NUMBER, body):
        body += "s"
    term = NUMBER + "(ns|us|µs|ms|s|m|h)"
    total = sum(round(float(amount) * TIME_UNITS[unit]) for amount, unit in re.findall(term, body))
    if not re.fullmatch(f"(?:{term})+", body) or total > LONGEST_TIME:
        raise ValueError(f"{text!r} is not a time; write it like 30s, 250ms or 1m30s")
    return sign * total


def parse_size(text: str) -> int:
    match = re.fullmatch(NUMBER + "([kmgt]?)i?b?", text.replace(" ", "").lower())
    if not match:
        raise ValueError(f"{text!r} is not a size; write it like 500M or 2G")
    return round(float(match[1]) * SIZE_UNITS[match[2]])


def show_time(ns: float | None) -> str:
    if ns is None:
        return "-"
    for unit, size in (("s", SECOND), ("ms", MS), ("µs", US)):
        value = ns / size
        if abs(value) >= 0.95:
            return f"{value:.0f} {unit}" if abs(value) >= 9.95 else f"{value:.1f} {unit}"
    return "<1 µs" if ns else "0"


def show_bound(ns: float | None, is_lower_bound: bool) -> str:
    return "≥ " * (is_lower_bound and ns is not None) + show_time(ns)


def show_clock(time_of_day: str) -> str:
    """2027-01-05T14:03:07.250Z gives 14:03:07.250 UTC."""
    return time_of_day.partition("T")[2].replace("Z", " UTC")


def show_share(share: float | None) -> str:
    return "-" if share is None else "<1%" if 0 < share < 0.005 else f"{share:.0%}"


def show_cpus(cpus: float | None) -> str:
    return "none" if cpus is None else f"{cpus * 1000:.0f}m"


def show_size(size: int | None) -> str:
    if size is None:
        return "-"
    unit = max((name for name, scale in SIZE_UNITS.items() if scale <= max(size, 1)), key=SIZE_UNITS.__getitem__)
    return f"{size / SIZE_UNITS[unit]:.4g} {unit.upper()}iB" if unit else f"{size} B"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def readable(name: object) -> str:
    """A file name with any bytes that are not UTF-8 spelled out."""
    return os.fsencode(str(name)).decode(errors="backslashreplace")


def printable(text: str) -> str:
    """Users' text with anything that could steer a terminal spelled out."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
