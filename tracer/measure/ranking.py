"""Amounts by thread name, in bounded memory."""

from collections import Counter
from typing import Any

Who = tuple[str, int]  # a thread's name and its group
MOST_NAMES = 10_000  # some programs put a number in every thread's name


def largest(amounts: Counter[Who], count: int) -> list[tuple[Who, int]]:
    """Ties go by name, so that it does not matter which was seen first."""
    return sorted(amounts.items(), key=lambda each: (-each[1], each[0]))[:count]


def trim(counter: Counter[Any]) -> None:
    if len(counter) > 2 * MOST_NAMES:
        for name, _ in counter.most_common()[MOST_NAMES:]:
            del counter[name]
