"""Two runs side by side."""

from tracer.model.comparison import Change, Comparison
from tracer.model.requests import PARTS
from tracer.render.text.layout import page, paragraph, table
from tracer.units import show_cpus, show_share, show_time

TITLES = {"used": "CPU used", "stalled": "time stalled", "rps": "requests a second"} | {
    part: f"{part}, per request" for part in PARTS
}


def _show(metric: str, value: float | None) -> str:
    if metric == "limit" or (metric == "used" and value is not None):
        return show_cpus(value)
    if metric == "rps" and value is not None:
        return f"{value:,.1f}"
    return show_share(value) if metric == "stalled" else show_time(value)


def _sides(change: Change) -> tuple[str, str]:
    before, after = _show(change.metric, change.before), _show(change.metric, change.after)
    return "≥ " * change.before_is_lower_bound + before, "≥ " * change.after_is_lower_bound + after


def _movement(change: Change) -> str:
    return "from {} to {}".format(*_sides(change))


def _opening(result: Comparison) -> str:
    by_name = {each.metric: each for each in result.changes}
    p99, requests = by_name["p99"], result.after.requests
    if p99.change is None or not requests or not result.dominant:
        return f"One run has no requests, so only CPU use is compared. After: {result.after.verdict.text}"
    has_bound = p99.before_is_lower_bound or p99.after_is_lower_bound
    why = "some requests were not timed whole" if has_bound else "the runs are too short to tell that from noise"
    said = {
        True: f"p99 {'rose' if p99.change > 0 else 'fell'} {_movement(p99)}.",
        False: f"p99 went {_movement(p99)}, which is within the noise.",
        None: f"p99 went {_movement(p99)}, but {why}.",
    }[p99.significant]
    if result.changed_most:
        said += f" Time {result.changed_most} changed most, {_movement(by_name[result.changed_most])} a request."
    return f"{said} The tail is now mostly {result.dominant} ({show_share(requests.tail.named()[result.dominant])})."


def _row(change: Change) -> list[str]:
    name = change.metric
    is_noise = change.significant is False and name != "limit" and change.change
    relative = "" if change.relative is None else f"{change.relative:+.0%}"
    return [
        TITLES.get(name, name),
        *_sides(change),
        relative,
        "noise" if is_noise else "",
    ]


def render(result: Comparison) -> str:
    lengths = ["length", show_time(result.before.duration_ns), show_time(result.after.duration_ns), "", ""]
    rows = [lengths, *map(_row, result.changes)]
    if any(incomplete := [each.requests and each.requests.incomplete for each in (result.before, result.after)]):
        rows.append(["incomplete requests", *("-" if each is None else f"{each:,}" for each in incomplete), "", ""])
    return page(paragraph(_opening(result), bold=True), table(["", "BEFORE", "AFTER", "CHANGE", ""], rows))
