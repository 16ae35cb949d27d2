// What falls due when, lateness over time, and a job's recent outcomes.

import { h } from "./dom.js";
import { absolute, compact, now, number, span } from "./format.js";

const LONGEST_WINDOW = 900;
const LONGEST_GAP = 90;

export function dueChart({ due_within: horizons, pending }) {
  const bars = horizons.map(([seconds, total], at) => ({
    label: seconds ? span(seconds) : "overdue",
    count: total - (horizons[at - 1]?.[1] ?? 0),
    tone: seconds ? "" : "warning",
  }));
  bars.push({ label: "later", count: Math.max(0, pending - horizons.at(-1)[1]), tone: "" });
  const most = Math.max(1, ...bars.map((bar) => bar.count));
  const bar = ({ label, count, tone }) =>
    h(
      `li.bar.${tone}`,
      { title: `${label}: ${number(count)}` },
      h("div.column", count > 0 && h("b", compact(count)), h("i", { style: { height: `${(85 * count) / most}%` } })),
      h("small", label),
    );
  return h("ol.bars", bars.map(bar));
}

export function latenessChart({ lateness_history: history, lateness }) {
  const end = now();
  const samples = [...history.filter(([time]) => time > end - LONGEST_WINDOW), [end, lateness]];
  const width = Math.max(60, Math.ceil((end - samples[0][0]) / 60) * 60);
  const peak = Math.max(...samples.map(([, value]) => value));
  const top = [1, 5, 10, 30, 60, 120, 300, 600, 1800].find((step) => step >= peak) ?? Math.ceil(peak / 3600) * 3600;

  const stretches = []; // between them nobody looked, and the line is dotted
  samples.forEach(([time, value], at) => {
    if (!at || time - samples[at - 1][0] > LONGEST_GAP) stretches.push([]);
    stretches.at(-1).push([100 - (100 * (end - time)) / width, 100 - (100 * value) / top]);
  });
  const line = stretches.map((points) => `M${points.join("L")}h0`);
  const area = stretches.map((points, at) => `${line[at]}V100H${points[0][0]}Z`);
  const label = `Lateness is ${span(lateness)}, and was at most ${span(peak)} in the last ${span(width)}`;
  return h(
    "div.plot",
    h("div.scale", h("small", span(top)), h("small", "0")),
    h(
      "svg",
      { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": label },
      [0, 50, 100].map((y) => h("line", { x1: 0, x2: 100, y1: y, y2: y })),
      h("path.area", { d: area.join("") }),
      h("path.guess", { d: `M${stretches.flat().join("L")}` }),
      h("path.line", { d: line.join("") }),
    ),
    h("div.axis", h("small", `${span(width)} ago`), h("small", "now")),
  );
}

/** Oldest first. Outcomes differ in height as well as in colour. */
export function strip(history, slots) {
  const tally = Object.entries(Object.groupBy(history, (outcome) => outcome.status));
  const label = tally.map(([status, all]) => `${all.length} ${status}`).join(", ") || "No runs yet";
  return h(
    "div.strip",
    { role: "img", "aria-label": label },
    Array.from({ length: Math.max(0, slots - history.length) }, () => h("i.mark")),
    history.toReversed().map(({ status, due }) => h(`i.mark.${status}`, { title: `${status}: ${absolute(due)}` })),
  );
}
