"use strict";
const PARTS = ["running", "throttled", "runqueue", "blocked"];
const SYMBOLS = ["circle", "diamond", "square", "triangle-up"];
const ARRAYS = { f8: Float64Array, f4: Float32Array, i2: Int16Array };
const COLUMNS = 500; // of the visible span; in each, the slowest is always drawn
const DRAWN = 2500;
const LANE_SECONDS = 3;

const unpack = (key, value) =>
  value && value.kind in ARRAYS ? new ARRAYS[value.kind](Uint8Array.from(atob(value.data), (c) => c.charCodeAt(0)).buffer) : value;
const data = JSON.parse(document.getElementById("data").textContent, unpack);
const { requests, bursts, waits, periods, lanes } = data;
const latency = requests.running.map((_, i) => PARTS.reduce((sum, part) => sum + requests[part][i], 0));
const timeline = document.getElementById("timeline");
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const asText = (text) => text.replace(/&/g, "&amp;").replace(/</g, "&lt;").replace(/>/g, "&gt;"); // Plotly reads tags
const ms = (value) => `${value.toFixed(value < 10 ? 2 : 0)} ms`;
let view = data.span;

function visible(times, sizes, before = 0) {
  const rows = [];
  times.forEach((time, i) => time >= view[0] - before && time <= view[1] && rows.push(i));
  if (rows.length <= DRAWN) return rows;
  const worst = new Map();
  for (const i of rows) {
    const column = Math.floor(((times[i] - view[0]) / (view[1] - view[0])) * COLUMNS);
    if (!worst.has(column) || sizes[i] > sizes[worst.get(column)]) worst.set(column, i);
  }
  const step = Math.ceil(rows.length / (DRAWN - COLUMNS));
  return [...new Set([...worst.values(), ...rows.filter((_, n) => n % step === 0)])];
}

function burstTrace() {
  const rows = visible(bursts.start, bursts.length, 1);
  const corners = (i) => [0, 0, 1, 1].map((side) => bursts.start[i] + (side * bursts.length[i]) / 1000);
  return {
    name: "throttle burst", yaxis: "y", mode: "none", fill: "toself", fillcolor: colour("burst"), hoverinfo: "skip",
    x: rows.flatMap((i) => [...corners(i), null]), y: rows.flatMap(() => [0, 1, 1, 0, null]),
  };
}

function requestTraces() {
  const rows = visible(requests.start, latency);
  const largest = (i) => PARTS.reduce((best, part) => (requests[part][i] > requests[best][i] ? part : best));
  return PARTS.map((part, n) => {
    const own = rows.filter((i) => largest(i) === part);
    return {
      name: `mostly ${part}`, yaxis: "y2", mode: "markers", marker: { color: colour(part), symbol: SYMBOLS[n], size: 6 },
      x: own.length ? own.map((i) => requests.start[i]) : [null], y: own.length ? own.map((i) => latency[i]) : [null],
      customdata: own, cliponaxis: false, hovertemplate: "%{y:.2f} ms, from %{x:.3f} s<extra></extra>",
    };
  });
}

function cpuTraces() {
  const quotas = [...periods.quotas, [data.span[1], periods.quotas.at(-1)?.[1] ?? null]];
  const queued = visible(waits.end, waits.length);
  return [
    {
      yaxis: "y3", mode: "lines", line: { shape: "hv", width: 1, color: colour("running") }, fill: "tozeroy", showlegend: false,
      x0: periods.start, dx: periods.step, y: [...periods.used, periods.used.at(-1)], hovertemplate: "%{y:.1f} ms of CPU<extra></extra>",
    },
    {
      name: "quota", yaxis: "y3", mode: "lines", line: { shape: "hv", dash: "dash", width: 1.5, color: colour("ink") },
      x: quotas.map((each) => each[0]), y: quotas.map((each) => each[1]), hoverinfo: "skip", showlegend: quotas.some((each) => each[1]),
    },
    {
      yaxis: "y4", mode: "markers", marker: { color: colour("runqueue"), size: 4 }, showlegend: false,
      x: queued.map((i) => waits.end[i]), y: queued.map((i) => waits.length[i]), hovertemplate: "queued %{y:.2f} ms<extra></extra>",
    },
  ];
}

function laneTraces() {
  return PARTS.slice(0, 3).map((part, state) => {
    const x = [], y = [];
    lanes.start.forEach((start, i) => {
      const end = lanes.lane[i + 1] === lanes.lane[i] ? lanes.start[i + 1] : data.span[1];
      if (lanes.state[i] !== state || end < view[0] || start > view[1]) return;
      x.push(start, end, null);
      y.push(lanes.lane[i], lanes.lane[i], null);
    });
    return { x, y, yaxis: "y5", mode: "lines", line: { width: 11, color: colour(part), simplify: false }, showlegend: false, hovertemplate: `${part}<extra></extra>` };
  });
}

const axis = (title, more) => ({ title: { text: title }, gridcolor: colour("line"), zeroline: false, automargin: true, ...more });
const look = () => ({ paper_bgcolor: "rgba(0,0,0,0)", plot_bgcolor: "rgba(0,0,0,0)", font: { color: colour("ink"), family: "system-ui, sans-serif" } });

function draw() {
  const hasLanes = view[1] - view[0] <= LANE_SECONDS && lanes.names.length > 0;
  const heights = [280, 100, 80, hasLanes ? 16 * lanes.names.length + 10 : 0];
  const total = heights.reduce((sum, height) => sum + (height && height + 18), -18);
  const tops = heights.map((_, n) => heights.slice(0, n).reduce((top, height) => top - height - 18, total));
  const domains = tops.map((top, n) => [Math.max(top - heights[n], 0) / total, top / total]);
  const panel = (title, n) => axis(title, { domain: domains[n], fixedrange: true, rangemode: "tozero" });
  const layout = {
    ...look(), height: total + 90, margin: { t: 40, b: 50, l: 70, r: 10 }, hovermode: "closest", legend: { orientation: "h", y: 1, yanchor: "bottom" },
    xaxis: axis("seconds", { range: [...view], anchor: "free", position: 0, showgrid: false }),
    yaxis: { domain: [0, 1], range: [0, 1], visible: false, fixedrange: true },
    yaxis2: panel("latency, ms", 0), yaxis3: panel("CPU, ms<br>a period", 1), yaxis4: panel("run queue,<br>ms", 2),
    shapes: data.gaps.map(([x0, x1]) => ({ type: "rect", yref: "paper", x0, x1, y0: 0, y1: 1, fillcolor: colour("line"), label: { text: "events lost" } })),
  };
  if (hasLanes) {
    layout.yaxis5 = axis("", {
      domain: domains[3], fixedrange: true, showgrid: false, range: [lanes.names.length - 0.5, -0.5],
      tickvals: lanes.names.map((_, n) => n), ticktext: lanes.names.map(asText),
    });
  }
  const traces = [burstTrace(), ...requestTraces(), ...cpuTraces(), ...(hasLanes ? laneTraces() : [])];
  return Plotly.react(timeline, traces, layout, { responsive: true, displayModeBar: false, doubleClick: false, showTips: false });
}

function describe(i) {
  const start = requests.start[i], end = start + latency[i] / 1000;
  const hits = [...bursts.start.keys()].filter((b) => requests.throttled[i] > 0 && bursts.start[b] < end && bursts.start[b] + bursts.length[b] / 1000 > start);
  const burst = (b) => `${ms(bursts.length[b])} of ${bursts.names[bursts.group[b]]} at ${bursts.start[b].toFixed(3)} s` + (bursts.delayed[b] < 0 ? "" : `, which delayed ${bursts.delayed[b]} requests`);
  const parts = PARTS.map((part) => `${part} ${ms(requests[part][i])}`).join(", ");
  const held = hits.length ? `Held by a burst: ${hits.slice(0, 3).map(burst).join("; ")}.` : "No burst held it.";
  return `${data.labels[requests.label[i]] ?? "The request"} at ${start.toFixed(3)} s took ${ms(latency[i])}: ${parts}. ${held}`;
}

function drawWhatif() {
  if (!data.whatif) return;
  const { candidates, recorded, duration_ns } = data.whatif;
  const isTimed = candidates.some((each) => each.latency_ns.p99 !== null);
  const x = candidates.map((each) => (each.quota_us ? `${Math.round((1000 * each.quota_us) / each.period_us)}m` : "none") + (each.quota_us === recorded.quota_us ? " (now)" : ""));
  const series = (name, part, symbol) => ({ name, x, y: candidates.map((each) => each.latency_ns[name] && each.latency_ns[name] / 1e6), line: { color: colour(part) }, marker: { symbol } });
  const traces = isTimed ? [series("p99", "throttled", "diamond"), series("p50", "running", "circle")] : [{ x, y: candidates.map((each) => (100 * each.stalled_ns) / duration_ns) }];
  const yaxis = axis(isTimed ? "predicted latency, ms" : "time stalled, %", { fixedrange: true, type: isTimed ? "log" : "linear", dtick: isTimed ? "D2" : undefined, minorloglabels: "complete" });
  const layout = { ...look(), height: 260, margin: { t: 10, b: 40, l: 60, r: 10 }, xaxis: axis("limit", { type: "category", fixedrange: true }), yaxis };
  Plotly.react("whatif", traces, layout, { responsive: true, displayModeBar: false });
}

draw().then(() => {
  timeline.on("plotly_relayout", (change) => {
    if (!("xaxis.range[0]" in change)) return;
    view = [change["xaxis.range[0]"], change["xaxis.range[1]"]];
    draw();
  });
  timeline.on("plotly_doubleclick", () => ((view = data.span), draw()));
  timeline.on("plotly_click", ({ points: [point] }) => {
    if (point.customdata !== undefined) document.getElementById("detail").textContent = describe(point.customdata);
  });
  drawWhatif();
  document.body.dataset.ready = "true";
});
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => (draw(), drawWhatif()));
