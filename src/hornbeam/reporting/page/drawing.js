// Elements and charts. Text only ever enters the page as a text node, so a name cannot become markup.

const colour = (name) => `var(--${name})`;
const sum = (values) => values.reduce((total, value) => total + value, 0);
const range = (count) => Array.from({ length: count }, (_, index) => index);
const whole = (value) => value.toLocaleString("en");
const counted = (count, thing) => `${whole(count)} ${thing}${count === 1 ? "" : "s"}`;
const clipped = (text, most) => ([...text].length > most ? `${[...text].slice(0, most - 1).join("")}…` : text);

function number(value, digits = 4) {
  if (!Number.isFinite(value)) return "n/a";
  const size = Math.abs(value);
  const text =
    size && (size < 1e-4 || size >= 1e7)
      ? value.toExponential(digits - 1).replace(/\.?0*e\+?/, "e")
      : value.toLocaleString("en", { maximumSignificantDigits: digits });
  return text.replace(/^-(0$)?/, (_, zero) => zero ?? "−");
}

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat().filter(Boolean));
  return element;
}

const html = (tag, attributes, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const tip = (text) => svg("title", {}, text);
const note = (text) => html("p", {}, text);
const card = (...children) => html("div", { class: "card" }, ...children);
const heading = (text) => html("h3", {}, text);
const grid = (cards) => html("div", { class: "grid" }, cards);
const section = (id, title, text, ...body) => html("section", { id }, html("h2", {}, title), note(text), ...body);

function legend(entries) {
  const key = ([name, paint]) => html("span", {}, html("i", { style: `background:${paint}` }), name);
  return html("div", { class: "legend" }, entries.map(key));
}

// Buttons, and under them whatever `draw` makes for the one that is pressed.
function chooser(names, draw) {
  const panel = html("div", {});
  const buttons = names.map((name) => html("button", { title: name }, clipped(name, 48)));
  const show = (chosen) => {
    buttons.forEach((button, index) => button.setAttribute("aria-pressed", index === chosen));
    panel.replaceChildren(...[draw(chosen)].flat());
  };
  buttons.forEach((button, index) => button.addEventListener("click", () => show(index)));
  show(0);
  return [names.length > 1 && html("div", { class: "choices" }, buttons), panel].filter(Boolean);
}

function extent(values, padding = 0.06) {
  const finite = values.filter(Number.isFinite);
  const [low, high] = finite.length ? [Math.min(...finite), Math.max(...finite)] : [0, 1];
  const room = (high - low) * padding || (high > low ? 0 : Math.abs(high) * 0.1 || 1);
  return [low - room, high + room];
}

function ticks([low, high], wanted, least = 0) {
  const rough = Math.max((high - low) / wanted, least);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough * 0.999);
  const first = Math.ceil(low / step);
  const values = range(Math.floor(high / step) - first + 1).map((index) => (first + index) * step);
  return values.map((value) => [value, number(value, 7)]);
}

// As many of these [position, text] ticks as fit side by side.
function thinned(marks, width) {
  const longest = Math.max(1, ...marks.map(([, text]) => text.length));
  const every = Math.ceil((marks.length * (longest * 7 + 14)) / width);
  return marks.filter((_, index) => index % every === Math.floor((every - 1) / 2) || marks.length < 2);
}

class Chart {
  constructor(label, width, height, xs, ys, margins = {}) {
    const { left = 52, right = 12, top = 8, bottom = 22 } = margins;
    Object.assign(this, { xs, ys, left, top, right: width - right, bottom: height - bottom });
    this.element = svg("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": label });
  }

  x(value) {
    return this.left + ((value - this.xs[0]) / (this.xs[1] - this.xs[0])) * (this.right - this.left);
  }

  y(value) {
    return this.bottom - ((value - this.ys[0]) / (this.ys[1] - this.ys[0])) * (this.bottom - this.top);
  }

  add(tag, attributes, ...children) {
    return this.element.appendChild(svg(tag, attributes, ...children));
  }

  text(x, y, text, anchor, attributes = {}, ...children) {
    return this.add("text", { x, y, dy: "0.35em", "text-anchor": anchor, ...attributes }, text, ...children);
  }

  // A line through [x, y] points, broken wherever y is not a number.
  line(points, stroke, attributes = {}) {
    const steps = points.map(([x, y], index) => {
      if (!Number.isFinite(y)) return "";
      const at = `${this.x(x).toFixed(1)} ${this.y(y).toFixed(1)}`;
      return Number.isFinite(points[index - 1]?.[1]) ? `L${at}` : `M${at}h0`;
    });
    const round = { "stroke-linejoin": "round", "stroke-linecap": "round" };
    return this.add("path", { d: steps.join(""), fill: "none", stroke, "stroke-width": 2, ...round, ...attributes });
  }

  across(y, stroke, attributes = {}) {
    this.line(this.xs.map((x) => [x, y]), stroke, { "stroke-width": 1, ...attributes });
  }

  upright(x, stroke, attributes = {}) {
    this.line(this.ys.map((y) => [x, y]), stroke, { "stroke-width": 1, ...attributes });
  }

  dot(x, y, r, fill, attributes = {}, ...children) {
    return this.add("circle", { cx: this.x(x), cy: this.y(y), r, fill, ...attributes }, ...children);
  }

  box(xs, ys, fill, attributes = {}) {
    const [x, y] = [this.x(xs[0]), this.y(ys[1])];
    return this.add("rect", { x, y, width: this.x(xs[1]) - x, height: this.y(ys[0]) - y, fill, ...attributes });
  }

  yAxis() {
    for (const [value, text] of ticks(this.ys, 5)) {
      this.across(value, colour(value ? "rule" : "missing"));
      this.text(this.left - 6, this.y(value), text, "end");
    }
    return this;
  }

  xAxis(marks) {
    for (const [value, text] of marks) {
      this.add("path", { d: `M${this.x(value)} ${this.bottom}v4`, stroke: colour("missing") });
      this.text(this.x(value), this.bottom + 13, text, "middle");
    }
    return this;
  }

  slantedAxis(marks) {
    for (const [value, text] of marks) {
      const [x, y] = [this.x(value) + 2, this.bottom + 9];
      this.text(x, y, clipped(text, 12), "end", { transform: `rotate(-38 ${x} ${y})` }, tip(text));
    }
    return this;
  }

  // A name for each row of a chart whose y runs from the number of names up to 0.
  names(names) {
    names.forEach((name, row) =>
      this.text(this.left - 12, this.y(row + 0.5), clipped(name, 24), "end", { class: "name" }, tip(name)),
    );
    return this;
  }
}
