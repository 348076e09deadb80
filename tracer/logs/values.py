"""Times and durations, as tools and spreadsheets spell them."""

import polars as pl

from tracer.logs.log import Clock
from tracer.units import MS, SECOND, TIME_UNITS, US

DAYS = (
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%m/%d/%y",
    "%d/%m/%y",
    "%m/%d/%Y",
    "%d/%m/%Y",
    "%d.%m.%Y",
    "%d-%m-%Y",
    "%d/%b/%Y",
    "%d %b %Y",
    "%b %d, %Y",
)
SPELLINGS = [
    f"{day}{gap}{clock}{zone}"
    for day in DAYS
    for gap in "T :"
    for clock in ("%H:%M:%S%.f", "%I:%M:%S%.f %p")
    for zone in ("%#z", " %#z", " UTC", "")
]
EPOCH_IN_SECONDS = (5e8, 5e9)


def number(text: pl.Series) -> pl.Series:
    values = text.cast(pl.Float64, strict=False)
    if values.null_count() > text.null_count():
        has_comma, may_be_thousands = text.str.contains(",", literal=True), text.str.contains(r"^[1-9]\d{0,2},\d{3}$")
        if (has_comma == may_be_thousands).all() and not has_comma.all():
            return values  # beside 56, is 1,234 more or less? It stays unread, and so gets named
        values = text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    return values


def without_grouping(text: pl.Series, fewest_marks: int) -> pl.Series:
    """For whole numbers, which a spreadsheet may have saved as 1.061 or 1,061."""
    is_grouped = text.str.contains(rf"^[1-9]\d{{0,2}}(?:[.,'\s]\d{{3}}){{{fewest_marks},}}$")
    return text.str.replace_all(r"\D", "").zip_with(is_grouped.fill_null(False), text) if is_grouped.any() else text


def with_unit(text: pl.Series) -> pl.Series:
    """Nanoseconds from the likes of '12.5ms'."""
    parts = text.str.to_lowercase().str.extract_groups(r"^([\d.,]+) ?(ns|us|µs|ms|s)$").struct
    return number(parts[0]) * parts[1].replace_strict(TIME_UNITS, default=None, return_dtype=pl.Float64)


def dates(text: pl.Series, spelling: str) -> pl.Series:
    if "," in (text[0] or ""):
        text = text.str.replace(r"(:\d\d),", "$1.")
    parsed = text.str.to_datetime(spelling, time_unit="ns", strict=False, cache=False)
    return parsed.cast(pl.Int64).cast(pl.Float64)


def read_times(text: pl.Series, clock: Clock) -> pl.Series:
    return dates(text, clock.spelling) if clock.spelling else number(text) * float(clock.unit or 1)


def clock_of(text: pl.Series, unit: int | None) -> Clock:
    sample = text.head(20)
    if (numbers := number(sample).drop_nulls()).len():
        earliest, latest = EPOCH_IN_SECONDS
        units = [unit] if unit else [SECOND, MS, US, 1]
        epoch = next(
            (each for each in units if earliest < numbers.sort()[len(numbers) // 2] * each / SECOND < latest), None
        )
        return Clock(None, epoch or unit, "wall" if epoch else "relative")
    best, misses = SPELLINGS[0], len(sample)
    for spelling in SPELLINGS:
        if misses and (found := dates(sample, spelling).null_count()) < misses:
            best, misses = spelling, found
    return Clock(best, 1, "local" if best[-1] in "fp" else "wall")
