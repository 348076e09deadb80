"""Leaves out what is in a log but is no request that the target served, and counts it."""

from collections import Counter
from functools import reduce
from operator import and_

import polars as pl

from tracer.logs.containers import unwrapped
from tracer.logs.fields import lines_of
from tracer.logs.recognise import Layout

OTHER_OUTPUT = "line of other output"
SUB_RESULT = "sub-result"
UNSET = "-"  # as access logs spell it


class Sieve:
    def __init__(self, layout: Layout) -> None:
        self._layout, self._format = layout, layout.format
        self._recent_labels, self._parents = pl.Series(dtype=pl.String), pl.Series(dtype=pl.String)
        self.left_out: Counter[str] = Counter()  # by what they are

    def access_lines(self, block: bytes) -> bytes:
        """The others are made blank, so that each line keeps its number."""
        layout = self._layout
        if not layout.is_mixed:
            return block
        lines = unwrapped(lines_of(block)) if layout.is_wrapped else lines_of(block)
        patterns = [layout.fields[name] for name in self._format.required]
        if self._format.syntax == "json":
            patterns = [rf'^\s*\{{.*"{pl.escape_regex(key.rpartition(".")[2])}"\s*:' for key in patterns]
        is_access = reduce(and_, map(lines.str.contains, patterns))
        others = int((~is_access & (lines.str.strip_chars() != "")).sum())
        self.left_out[OTHER_OUTPUT] += others
        if not others and not layout.is_wrapped:
            return block
        return str(lines.set(~is_access, "").str.join("\n").item()).encode()

    def _without(self, rows: pl.DataFrame, is_unwanted: pl.Series, what: str) -> pl.DataFrame:
        is_unwanted = is_unwanted.fill_null(False)
        self.left_out[what] += int(is_unwanted.sum())
        return rows.filter(~is_unwanted)

    def _is_sub_result(self, labels: pl.Series) -> pl.Series:
        """JMeter follows a sample Page with its redirects and embedded resources: Page-0, Page-1, Page-1-0."""
        distinct, stems = labels.drop_nulls().unique(), labels.str.extract(r"^(.*)-\d+$")
        with_first = distinct.str.extract(r"^(.*)-0$").drop_nulls()
        parents = with_first.filter(with_first.is_in(pl.concat([self._recent_labels, distinct]).implode()))
        is_part = stems.is_in(pl.concat([self._parents, parents]).implode())
        self._recent_labels, self._parents = distinct, parents
        return is_part

    def requests(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Each rule's field is in the column of that name."""
        for rule in self._format.skip:
            if rule.field in rows.columns:
                rows = self._without(rows, rows[rule.field].fill_null(UNSET).str.contains(rule.pattern), rule.what)
        if self._format.has_sub_results and "label" in rows.columns:
            rows = self._without(rows, self._is_sub_result(rows["label"]), SUB_RESULT)
        return rows
