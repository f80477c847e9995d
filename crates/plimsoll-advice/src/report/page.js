"use strict";
const PAGE = 50;
const [list, filter, kind, order, count, more] =
  ["workloads", "filter", "kind", "order", "count", "more"].map((id) => document.getElementById(id));
const rows = [...list.children].map((row) => ({ row, name: row.querySelector(".name").textContent.toLowerCase() }));
let limit = PAGE;

function show() {
  const words = filter.value.toLowerCase().split(/\s+/);
  const found = rows.filter(({ row, name }) =>
    words.every((word) => name.includes(word)) && (!kind.value || row.dataset.kind === kind.value));
  const bare = (it) => it.name.slice(it.name.indexOf("/"));
  found.sort((a, b) => order.value === "name"
    ? bare(a).localeCompare(bare(b))
    : b.row.dataset[order.value] - a.row.dataset[order.value]);
  list.replaceChildren(...found.slice(0, limit).map((it) => it.row));
  count.textContent = `${Math.min(limit, found.length).toLocaleString("en")} of ${found.length.toLocaleString("en")}`;
  more.hidden = found.length <= limit;
}

function add(parent, tag, attributes, text = "") {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return parent.appendChild(element);
}

// The multiples of 1, 2 or 5 times a power of ten that reach `most` in about `steps`.
function ticks(most, steps) {
  const power = 10 ** Math.floor(Math.log10(most / steps));
  const step = [1, 2, 5, 10].map((digit) => digit * power).find((it) => it * steps >= most);
  return Array.from({ length: Math.ceil(most / step) + 1 }, (_, index) => Number((index * step).toPrecision(6)));
}

function chart({ use, present, advised }, title, days) {
  const [left, right, top, bottom] = [48, 392, 14, 124];
  const points = use.split(",").map(Number);
  const levels = ticks(Math.max(present, advised, 1, ...points), 4);
  const y = (value) => bottom - (value / levels.at(-1)) * (bottom - top);
  const figure = document.createElement("figure");
  figure.appendChild(document.createElement("figcaption")).textContent = title;
  const svg = add(figure, "svg", { viewBox: "0 0 400 146", role: "img", "aria-label": title });
  for (const level of levels) {
    add(svg, "line", { class: "grid", x1: left, x2: right, y1: y(level), y2: y(level) });
    add(svg, "text", { class: "axis", x: left - 6, y: y(level) + 4, "text-anchor": "end" }, level.toLocaleString("en"));
  }
  const width = (right - left) / points.length;
  const steps = points.map((value, index) => `V${y(value)}H${left + (index + 1) * width}`).join("");
  add(svg, "path", { class: "use", d: `M${left},${bottom}${steps}V${bottom}Z` });
  for (const [name, level] of [["present", present], ["advised", advised]].slice(0, present === advised ? 1 : 2)) {
    add(svg, "line", { class: name, x1: left, x2: right, y1: y(level), y2: y(level) });
    const [x, anchor, label] = name === "present" ? [left + 4, "start", "request today"] : [right, "end", "advised"];
    add(svg, "text", { class: "axis", x, y: y(level) - 3, "text-anchor": anchor }, label);
  }
  for (const ago of ticks(days, 5).filter((it) => it <= days)) {
    const place = { class: "axis", x: right - (ago / days) * (right - left), y: bottom + 16, "text-anchor": ago ? "middle" : "end" };
    add(svg, "text", place, ago ? `−${ago} d` : "end");
  }
  return figure;
}

list.addEventListener("toggle", ({ target: row }) => {
  const days = Number(list.dataset.days);
  if (!row.open || !days || row.querySelector(".pair")) return;
  const [cpu, memory] = row.querySelectorAll(".gauge");
  const pair = row.appendChild(Object.assign(document.createElement("div"), { className: "pair" }));
  pair.append(chart(cpu.dataset, "Peak CPU of a pod, millicores", days), chart(memory.dataset, "Peak memory of a pod, MiB", days));
}, true);
for (const control of [filter, kind, order]) control.addEventListener("input", () => { limit = PAGE; show(); });
more.addEventListener("click", () => { limit += 4 * PAGE; show(); });
document.getElementById("controls").hidden = false;
show();
