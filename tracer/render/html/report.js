"use strict";
const PARTS = ["running", "throttled", "runqueue", "blocked"];
const SYMBOLS = ["circle", "diamond", "square", "triangle"];
const ARRAYS = { f8: Float64Array, f4: Float32Array, i2: Int16Array };
const SLICES = 500; // of the visible span; in each, the slowest is always drawn
const DRAWN = 2500;
const LANE_SECONDS = 3;
const LANE_HEIGHT = 28;

const unpack = (key, value) =>
  value && value.kind in ARRAYS ? new ARRAYS[value.kind](Uint8Array.from(atob(value.data), (c) => c.charCodeAt(0)).buffer) : value;
const data = JSON.parse(document.getElementById("data").textContent, unpack);
const { requests, bursts, waits, periods, lanes } = data;
const latency = requests.running.map((_, i) => PARTS.reduce((sum, part) => sum + requests[part][i], 0));
const timeline = document.getElementById("timeline");
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const ms = (value) => `${value.toFixed(value < 10 ? 2 : 0)} ms`;
const range = (start, end) => new Bokeh.Range1d({ start, end });
const view = range(...data.span);

function visible(times, sizes, before = 0) {
  const rows = [];
  times.forEach((time, i) => time >= view.start - before && time <= view.end && rows.push(i));
  if (rows.length <= DRAWN) return rows;
  const worst = new Map();
  for (const i of rows) {
    const slice = Math.floor(((times[i] - view.start) / (view.end - view.start)) * SLICES);
    if (!worst.has(slice) || sizes[i] > sizes[worst.get(slice)]) worst.set(slice, i);
  }
  const step = Math.ceil(rows.length / (DRAWN - SLICES));
  return [...new Set([...worst.values(), ...rows.filter((_, n) => n % step === 0)])];
}

const largestPart = (i) => PARTS.reduce((best, part) => (requests[part][i] > requests[best][i] ? part : best));
const pick = (rows, column) => rows.map((i) => column[i]);
const endOfLane = (i) => (lanes.lane[i + 1] === lanes.lane[i] ? lanes.start[i + 1] : data.span[1]);
const hasLanes = () => view.end - view.start <= LANE_SECONDS && lanes.names.length > 0;

// What each chart draws of the visible span.
const COLUMNS_IN_VIEW = {
  bursts() {
    const rows = visible(bursts.start, bursts.length, 1);
    return { x0: pick(rows, bursts.start), x1: rows.map((i) => bursts.start[i] + bursts.length[i] / 1000) };
  },
  requests() {
    const rows = visible(requests.start, latency), parts = rows.map(largestPart);
    return {
      row: rows, x: pick(rows, requests.start), y: pick(rows, latency),
      colour: parts.map((part) => COLOURS[part]), marker: parts.map((part) => SYMBOLS[PARTS.indexOf(part)]),
    };
  },
  periods() {
    const x = Array.from(periods.used, (_, i) => periods.start + i * periods.step);
    const rows = [...x.keys()].filter((i) => x[i] + periods.step >= view.start && x[i] <= view.end);
    return { x: pick(rows, x), end: rows.map((i) => x[i] + periods.step), y: pick(rows, periods.used) };
  },
  waits() {
    const rows = visible(waits.end, waits.length);
    return { x: pick(rows, waits.end), y: pick(rows, waits.length) };
  },
  lanes() {
    const all = hasLanes() ? [...lanes.start.keys()] : [];
    const rows = all.filter((i) => lanes.state[i] >= 0 && endOfLane(i) >= view.start && lanes.start[i] <= view.end);
    const part = rows.map((i) => PARTS[lanes.state[i]]);
    return { x: pick(rows, lanes.start), end: rows.map(endOfLane), y: pick(rows, lanes.lane), part, colour: part.map((each) => COLOURS[each]) };
  },
  names: () => ({ x: lanes.names.map(() => view.start), y: [...lanes.names.keys()], text: lanes.names }),
};
const COLOURS = Object.fromEntries(PARTS.map((part) => [part, colour(part)]));
const sources = Object.fromEntries(Object.entries(COLUMNS_IN_VIEW).map(([name, columns]) => [name, new Bokeh.ColumnDataSource({ data: columns() })]));
const scales = { requests: range(0, 1), periods: range(0, 1), waits: range(0, 1) };
const field = (name) => ({ field: name });

function chart(options) {
  const figure = Bokeh.Plotting.figure({
    sizing_mode: "stretch_width", tools: [], toolbar_location: null, min_border_left: 70,
    background_fill_color: null, border_fill_color: null, outline_line_color: null, ...options,
  });
  const text = { major_label_text_color: colour("ink"), axis_label_text_color: colour("ink"), axis_label_text_font_style: "normal" };
  for (const axis of figure.axes) axis.setv({ ...text, axis_line_color: null, major_tick_line_color: null, minor_tick_line_color: null });
  for (const grid of figure.grids) grid.grid_line_color = grid.dimension === 1 ? colour("line") : null;
  return figure;
}

function panel(label, height, y_range, hasTimes = false) {
  const figure = chart({ height, x_range: view, y_range, y_axis_label: label, x_axis_label: "seconds" });
  for (const axis of figure.xaxes) axis.visible = hasTimes;
  figure.vstrip({ source: sources.bursts, x0: field("x0"), x1: field("x1"), fill_color: colour("throttled"), fill_alpha: 0.15, line_color: null });
  if (data.gaps.length) figure.vstrip({ x0: data.gaps.map((gap) => gap[0]), x1: data.gaps.map((gap) => gap[1]), color: colour("line") });
  figure.add_tools(new Bokeh.BoxZoomTool({ dimensions: "width" }));
  return figure;
}

const hover = (figure, renderer, tooltips) => figure.add_tools(new Bokeh.HoverTool({ renderers: [renderer], tooltips, limit: 1 }));

function requestPanel() {
  const figure = panel("latency, ms", 290, scales.requests);
  const points = figure.scatter({ source: sources.requests, x: field("x"), y: field("y"), marker: field("marker"), color: field("colour"), size: 7 });
  points.nonselection_glyph = null;
  hover(figure, points, "@y{0.00} ms, from @x{0.000} s");
  figure.add_tools(new Bokeh.TapTool({ renderers: [points], mode: "replace" }));
  const { selected } = sources.requests;
  selected.properties.indices.change.connect(() => {
    if (selected.indices.length) document.getElementById("detail").textContent = describe(sources.requests.data.row[selected.indices[0]]);
  });
  return figure;
}

function periodPanel() {
  const figure = panel("CPU, ms\na period", 110, scales.periods);
  const bars = figure.quad({ source: sources.periods, left: field("x"), right: field("end"), bottom: 0, top: field("y"), color: COLOURS.running, fill_alpha: 0.5, line_alpha: 0.5 });
  hover(figure, bars, "@y{0.0} ms of CPU");
  periods.quotas.forEach(([start, quota], n) => {
    if (quota) figure.line({ x: [start, periods.quotas[n + 1]?.[0] ?? data.span[1]], y: [quota, quota], color: colour("ink"), line_dash: "dashed", line_width: 1.5 });
  });
  return figure;
}

function waitPanel() {
  const figure = panel("run queue,\nms", 140, scales.waits, true);
  hover(figure, figure.scatter({ source: sources.waits, x: field("x"), y: field("y"), color: COLOURS.runqueue, size: 4 }), "queued @y{0.00} ms");
  return figure;
}

function lanePanel() {
  const figure = panel(null, LANE_HEIGHT * lanes.names.length + 10, range(lanes.names.length - 0.7, -0.8));
  for (const each of [...figure.yaxes, ...figure.grids]) each.visible = false;
  hover(figure, figure.hbar({ source: sources.lanes, left: field("x"), right: field("end"), y: field("y"), height: 0.4, color: field("colour") }), "@part");
  figure.text({ source: sources.names, x: field("x"), y: field("y"), text: field("text"), y_offset: -6, text_font_size: "11px", text_color: colour("ink") });
  return figure;
}

function rescale() {
  for (const [name, scale] of Object.entries(scales)) {
    const quotas = name === "periods" ? periods.quotas.map((each) => each[1] ?? 0) : [];
    const top = Math.max(...sources[name].data.y, ...quotas, 0) || 1;
    scale.setv({ start: name === "periods" ? 0 : -0.03 * top, end: 1.06 * top });
  }
}

function followView() {
  sources.requests.selected.indices = [];
  for (const [name, columns] of Object.entries(COLUMNS_IN_VIEW)) sources[name].data = columns();
  rescale();
  if (hasLanes()) panels.lanes ??= lanePanel();
  column.children = Object.values(panels).slice(0, hasLanes() ? 4 : 3);
}

function describe(i) {
  const start = requests.start[i], end = start + latency[i] / 1000;
  const hits = [...bursts.start.keys()].filter((b) => requests.throttled[i] > 0 && bursts.start[b] < end && bursts.start[b] + bursts.length[b] / 1000 > start);
  const burst = (b) => `${ms(bursts.length[b])} of ${bursts.names[bursts.group[b]]} at ${bursts.start[b].toFixed(3)} s` + (bursts.delayed[b] < 0 ? "" : `, which delayed ${bursts.delayed[b]} requests`);
  const parts = PARTS.map((part) => `${part} ${ms(requests[part][i])}`).join(", ");
  const held = hits.length ? `Held by a burst: ${hits.slice(0, 3).map(burst).join("; ")}.` : "No burst held it.";
  return `${data.labels[requests.label[i]] ?? "The request"} at ${start.toFixed(3)} s took ${ms(latency[i])}: ${parts}. ${held}`;
}

function whatifChart() {
  const { candidates, recorded, duration_ns } = data.whatif;
  const isTimed = candidates.some((each) => each.latency_ns.p99 !== null);
  const x = candidates.map((each) => (each.quota_us ? `${Math.round((1000 * each.quota_us) / each.period_us)}m` : "none") + (each.quota_us === recorded.quota_us ? "\n(now)" : ""));
  const figure = chart({
    height: 260, x_range: new Bokeh.FactorRange({ factors: [...new Set(x)] }), x_axis_label: "limit",
    y_axis_type: isTimed ? "log" : "linear", y_axis_label: isTimed ? "predicted latency, ms" : "time stalled, %",
  });
  for (const axis of figure.yaxes) axis.formatter = new Bokeh.PrintfTickFormatter({ format: "%.4g" });
  const predicted = (name) => candidates.map((each) => (each.latency_ns[name] ?? NaN) / 1e6);
  const curves = isTimed
    ? [["p99", "throttled", predicted("p99")], ["p50", "running", predicted("p50")]]
    : [["stalled", "throttled", candidates.map((each) => (100 * each.stalled_ns) / duration_ns)]];
  for (const [name, part, y] of curves) {
    figure.line({ x, y, color: COLOURS[part], line_width: 2 });
    const points = figure.scatter({ x, y, color: COLOURS[part], marker: SYMBOLS[PARTS.indexOf(part)], size: 9, legend_label: name });
    hover(figure, points, `${name} @y{0.0}${isTimed ? " ms" : "%"} at @x`);
  }
  figure.legend.setv({ background_fill_color: null, border_line_color: null, label_text_color: colour("ink") });
  return figure;
}

Bokeh.logger.set_level("warn");
rescale();
view.change.connect(followView);
timeline.addEventListener("dblclick", () => view.setv({ start: data.span[0], end: data.span[1] }));
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => location.reload());
document.getElementById("lost").hidden = !data.gaps.length;
document.getElementById("quota").hidden = !periods.quotas.some((each) => each[1]);
const panels = { requests: requestPanel(), periods: periodPanel(), waits: waitPanel(), ...(hasLanes() && { lanes: lanePanel() }) };
const column = new Bokeh.Column({ children: Object.values(panels), sizing_mode: "stretch_width" });
const shown = [Bokeh.Plotting.show(column, "#timeline"), data.whatif && Bokeh.Plotting.show(whatifChart(), "#whatif")];
Promise.all(shown).then(() => requestAnimationFrame(() => setTimeout(() => (document.body.dataset.ready = "true"))));
