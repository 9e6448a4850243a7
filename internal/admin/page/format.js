// How figures are written.

export const count = n => Math.round(n).toLocaleString("en");

export function perSecond(flow) {
  return (flow < 10 ? Number(flow.toPrecision(2)) : count(flow)) + "/s";
}

export function span(seconds) {
  for (const [unit, length] of [["days", 86400], ["h", 3600], ["min", 60]]) {
    if (seconds >= 2 * length) return `${count(seconds / length)} ${unit}`;
  }
  return seconds > 0 && seconds < 1 ? `${Number((seconds * 1000).toPrecision(2))} ms` : `${count(seconds)} s`;
}
