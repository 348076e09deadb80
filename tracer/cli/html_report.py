"""What `report --html` gathers besides the summary."""

from pathlib import Path

from tracer.cli import output
from tracer.cli.reading import Read, Reading
from tracer.errors import CgtraceError
from tracer.measure.charts import charts_of
from tracer.measure.timeline import TimelineRows
from tracer.model.whatif import WhatIf
from tracer.render.html import page
from tracer.units import US
from tracer.whatif.answer import Question

SHORTEST_WAIT = 50 * US  # shorter ones would lie on the chart's axis


def write_html(reading: Reading, path: Path) -> Read:
    rows = TimelineRows(SHORTEST_WAIT, with_states=True)
    read = reading.run(rows.add)
    try:
        curve: WhatIf | str = read.whatif(Question())
    except CgtraceError as error:
        curve = str(error)
    charts = charts_of(rows.result(read.evidence, read.logged, read.labels), read.evidence)
    with output.whole(path) as stream:
        page.write(stream, read.evidence.header, read.summary, charts, curve)
    return read
