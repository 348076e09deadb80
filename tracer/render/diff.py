"""Two runs side by side."""

from tracer.analysis.attribution import PARTS
from tracer.render.layout import page, paragraph, table
from tracer.tables import Json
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


def _opening(result: Json) -> str:
    by_name = {each["metric"]: each for each in result["changes"]}
    p99, after = by_name["p99"], result["after"]
    if p99["change"] is None:
        return f"One run has no requests, so only CPU use is compared. After: {after['verdict']['text']}"
    movement = f"from {show_time(p99['before'])} to {show_time(p99['after'])}"
    said = {
        True: f"p99 {'rose' if p99['change'] > 0 else 'fell'} {movement}.",
        False: f"p99 went {movement}, which is within the noise.",
        None: f"p99 went {movement}, but the runs are too short to tell that from noise.",
    }[p99["significant"]]
    if most := by_name.get(result["changed_most"]):
        said += (
            f" Time {most['metric']} changed most, from {show_time(most['before'])} to {show_time(most['after'])} a "
            "request."
        )
    return (
        f"{said} The tail is now mostly {result['dominant']} "
        f"({show_share(after['requests']['tail'][result['dominant']])})."
    )


def render(result: Json) -> str:
    runs = result["before"], result["after"]
    rows = [["length", *(show_time(run["duration_ns"]) for run in runs), "", ""]]
    for each in result["changes"]:
        name, relative = each["metric"], "" if each["relative"] is None else f"{each['relative']:+.0%}"
        is_noise = each["significant"] is False and name != "limit" and each["change"]
        rows.append(
            [
                TITLES.get(name, name),
                _show(name, each["before"]),
                _show(name, each["after"]),
                relative,
                "noise" if is_noise else "",
            ]
        )
    return page(paragraph(_opening(result), bold=True), table(["", "BEFORE", "AFTER", "CHANGE", ""], rows))
