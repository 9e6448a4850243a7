import { span } from "./format.js";

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

function shape(name, attributes, text = "") {
  const node = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) node.setAttribute(key, value);
  node.textContent = text;
  return node;
}

// roundUp returns a round number that is at least n, and has a round half.
function roundUp(n) {
  const power = 10 ** Math.floor(Math.log10(n));
  return power * [1, 2, 3, 4, 6, 8, 10].find(multiple => multiple * power >= n);
}

// draw plots series of samples over time. Each series is {field, style, area}.
// Values above the ceiling are cut off, so that a spike does not flatten the rest.
export function draw(svg, samples, series, { floor = 0, ceiling = Infinity, label }) {
  const { width, height } = svg.getBoundingClientRect();
  const left = 38, right = width - 4, top = 12, bottom = height - 20;
  const end = samples.length ? Date.parse(samples.at(-1).time) : 0;
  const age = sample => (end - Date.parse(sample.time)) / 1000;
  const seconds = [30, 60, 120].find(length => samples.length <= length) ?? 300;
  const peak = Math.max(0, ...samples.flatMap(sample => series.map(({ field }) => sample[field] ?? 0)));
  const most = roundUp(Math.max(Math.min(peak, ceiling), floor) || 1);
  const x = ago => right - (right - left) * ago / seconds;
  const y = value => bottom - (bottom - top) * Math.min(value, most) / most;

  const parts = [];
  for (const value of [0, most / 2, most]) {
    parts.push(shape("path", { class: "grid", d: `M${left} ${y(value)}H${right}` }));
    parts.push(shape("text", { x: left - 6, y: y(value) + 4, "text-anchor": "end" }, compact.format(value)));
  }
  parts.push(shape("text", { x: left, y: height - 3 }, `${span(seconds)} ago`));
  parts.push(shape("text", { x: right, y: height - 3, "text-anchor": "end" }, "now"));
  if (peak > most) {
    parts.push(shape("text", { x: (left + right) / 2, y: height - 3, "text-anchor": "middle" }, `cut off; the peak is ${compact.format(peak)}`));
  }
  for (const { field, style, area } of series) {
    const known = samples.filter(sample => sample[field] !== null && age(sample) <= seconds);
    if (known.length === 0) continue;
    const line = "M" + known.map(sample => `${x(age(sample))} ${y(sample[field])}`).join("L");
    if (area) parts.push(shape("path", { class: `area ${style}`, d: `${line}V${bottom}H${x(age(known[0]))}Z` }));
    parts.push(shape("path", { class: `curve ${style}`, d: line }));
  }
  svg.setAttribute("aria-label", label);
  svg.replaceChildren(...parts);
}
