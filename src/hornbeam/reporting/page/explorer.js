// The split explorer: one node, with sliders for λ, γ and the threshold.

const NOTCHES = 1000;
const DASHED = { "stroke-dasharray": "4 4" };

class Explorer {
  constructor(split) {
    this.split = split;
    this.groups = split.rows.length - 1;
    this.hasMissing = split.rows.at(-1) > 0;
    this.sides = [candidates(split, false), candidates(split, true)];
    this.mostLambda = 20 * Math.max(sum(split.hess.flat()), split.rules.reg_lambda, 1e-9);
    const gains = [0, split.rules.reg_lambda].flatMap((lambda) => [false, true].flatMap((left) => this.gains(lambda, left)));
    this.mostGamma = 1.2 * Math.max(...gains.filter(Number.isFinite), split.rules.leaf_penalty, 0) || 1;
    this.charts = card();
    this.readout = html("div", { "aria-live": "polite" });
    this.element = html("div", { class: "explorer" }, this.charts, card(this.controls(), this.readout));
    this.reset();
  }

  reset() {
    const { rules, chosen, missing_left } = this.split;
    this.set({ lambda: rules.reg_lambda, gamma: rules.leaf_penalty, position: chosen, missingLeft: missing_left });
  }

  judged(lambda, position, missingLeft) {
    return judge(this.split.rules, lambda, this.sides[+missingLeft][position]);
  }

  gains(lambda, missingLeft) {
    return range(this.groups + 1)
      .map((position) => this.judged(lambda, position, missingLeft))
      .map(({ refusal, gain }) => (refusal ? NaN : gain));
  }

  // Among equal gains, the model's own choice wins.
  best() {
    const { chosen, missing_left } = this.split;
    let best = null;
    for (const missingLeft of this.hasMissing ? [missing_left, !missing_left] : [missing_left]) {
      const gains = this.gains(this.lambda, missingLeft);
      for (const position of [chosen, ...gains.keys()]) {
        const toBeat = best ? best.gain + 1e-9 * Math.abs(best.gain) : -Infinity;
        if (gains[position] > toBeat) best = { position, missingLeft, gain: gains[position] };
      }
    }
    return best;
  }

  lambdaAt(notch) {
    return Number((this.mostLambda * (notch / NOTCHES) ** 4).toPrecision(3));
  }

  slider(name, label, min, max, valueAt) {
    const input = html("input", { type: "range", name, min, max });
    const output = html("output", {});
    input.addEventListener("input", () => this.set({ [name]: valueAt(input.valueAsNumber) }, name));
    this.sliders[name] = { input, output };
    return html("label", { class: "slider" }, label, output, input);
  }

  controls() {
    this.sliders = {};
    this.checkbox = html("input", { type: "checkbox", name: "missingLeft" });
    this.checkbox.addEventListener("change", () => this.set({ missingLeft: this.checkbox.checked }));
    this.jump = html("button", { class: "primary" }, "Jump to best");
    this.jump.addEventListener("click", () => {
      const { position, missingLeft } = this.best();
      this.set({ position, missingLeft });
    });
    const reset = html("button", {}, "As trained");
    reset.addEventListener("click", () => this.reset());
    const ends = +(this.hasMissing || this.split.chosen % this.groups === 0 || this.groups === 0);
    return [
      this.slider("position", this.split.categorical ? "Division" : "Threshold", 1 - ends, this.groups - 1 + ends, Number),
      this.slider("lambda", "λ, shrinking each leaf", 0, NOTCHES, (notch) => this.lambdaAt(notch)),
      this.slider("gamma", "γ, the price of a leaf", 0, NOTCHES, (notch) => Number(((this.mostGamma * notch) / NOTCHES).toPrecision(3))),
      this.hasMissing && html("label", { class: "check" }, this.checkbox, " Missing values go left"),
      html("div", { class: "choices" }, this.jump, reset),
    ];
  }

  set(changes, dragged) {
    Object.assign(this, changes);
    const shown = {
      position: [this.position, this.positionText()],
      lambda: [NOTCHES * (this.lambda / this.mostLambda) ** 0.25, number(this.lambda)],
      gamma: [(NOTCHES * this.gamma) / this.mostGamma, number(this.gamma)],
    };
    for (const [name, [notch, text]] of Object.entries(shown)) {
      if (name !== dragged) this.sliders[name].input.value = notch;
      this.sliders[name].input.setAttribute("aria-valuetext", text);
      this.sliders[name].output.textContent = text;
    }
    const best = this.best();
    this.checkbox.checked = this.missingLeft;
    this.jump.disabled = !best;
    this.charts.replaceChildren(...this.gradientChart(), ...this.gainChart(best));
    this.readout.replaceChildren(...this.findings(best).filter(Boolean));
  }

  positionText() {
    const { labels, categorical, feature } = this.split;
    if (this.position === 0) return "every value goes right";
    if (this.position === this.groups) return "every value goes left";
    if (categorical) return `left up to ${clipped(labels[this.position - 1], 18)}`;
    return `${clipped(feature, 16)} < ${labels[this.position - 1]}`;
  }

  // Both charts give each group the same width, and put the missing values in a column of their own.
  chart(label, height, ys) {
    const { labels, categorical } = this.split;
    const xs = [0, this.groups + this.hasMissing * Math.max(1, this.groups * 0.09) || 1];
    const chart = new Chart(label, 690, height, xs, ys, { top: 18, bottom: categorical ? 58 : 22 }).yAxis();
    const marks = labels.map((text, index) => [index + (categorical ? 0.5 : 1), text]);
    const every = Math.ceil(marks.length / 28);
    if (categorical) return chart.slantedAxis(marks.filter((_, index) => index % every === 0));
    return chart.xAxis(thinned(marks, chart.x(this.groups) - chart.left));
  }

  gradientChart() {
    const { rows, grad, hess, feature } = this.split;
    const means = grad.map(([first], index) => first / rows[index]);
    const chart = this.chart("Gradients", 250, extent([0, ...means], 0.14));
    const paint = (left) => colour(left ? "low" : "high");
    chart.box([0, this.position], chart.ys, paint(true), { opacity: 0.07 });
    chart.box([this.position, this.groups], chart.ys, paint(false), { opacity: 0.07 });
    const heaviest = Math.max(...hess.slice(0, this.groups || 1).map(([first]) => first)) || 1;
    const widest = Math.min(14, Math.max(3.5, 360 / this.groups));
    const alone = rows.every((count) => count <= 1);
    for (const index of range(this.groups + this.hasMissing)) {
      const isMissing = index === this.groups;
      const x = isMissing ? (this.groups + chart.xs[1]) / 2 : index + 0.5;
      const fill = paint(isMissing ? this.missingLeft : index < this.position);
      const radius = Math.min(24, widest * Math.sqrt(Math.max(hess[index][0], 0) / heaviest));
      const text = `${counted(rows[index], "row")}: G = ${number(grad[index][0])}, H = ${number(hess[index][0])}`;
      chart.dot(x, means[index], radius, fill, { class: "group", "fill-opacity": 0.55, stroke: fill }, tip(text));
      if (isMissing) chart.text(chart.x(x), 8, "missing", "middle");
    }
    chart.upright(this.position, colour("ink"), { "stroke-width": 1.5 });
    const what = alone ? "Each circle is a row at its gradient" : "Each circle is a group of rows at its mean gradient";
    const which = grad[0].length > 1 ? " The first output is drawn." : "";
    return [heading(`Gradients along ${feature}`), note(`${what}. Its area follows the hessian.${which}`), chart.element];
  }

  gainChart(best) {
    const gains = this.gains(this.lambda, this.missingLeft);
    const others = this.hasMissing ? this.gains(this.lambda, !this.missingLeft) : [];
    const chart = this.chart("Gain at each candidate", 270, extent([0, this.mostGamma, ...gains, ...others], 0.02));
    chart.box(chart.xs, [chart.ys[0], this.gamma], colour("bad"), { opacity: 0.09 });
    chart.across(this.gamma, colour("bad"), { "stroke-width": 1.5 });
    chart.text(chart.right - 4, chart.y(this.gamma) - 9, "γ", "end", { style: `fill:${colour("bad")};font-size:13px` });
    chart.upright(this.split.chosen, colour("faint"), DASHED);
    chart.text(chart.x(this.split.chosen), 8, "as trained", "middle");
    chart.line([...others.entries()], colour("missing"), { "stroke-width": 1.2 });
    chart.line([...gains.entries()], colour("accent"));
    if (this.groups <= 80) {
      gains.forEach((gain, position) => Number.isFinite(gain) && chart.dot(position, gain, 2.5, colour("accent")));
    }
    chart.upright(this.position, colour("ink"), { "stroke-width": 1.5 });
    if (best) chart.dot(best.position, best.gain, 8, "none", { stroke: colour("extra"), "stroke-width": 2 });
    if (Number.isFinite(gains[this.position])) chart.dot(this.position, gains[this.position], 4.5, colour("ink"));
    const keys = [["gain before γ", "accent"], ["best", "extra"], ["pruned", "bad"]];
    if (this.hasMissing) keys.push(["with missing values on the other side", "missing"]);
    return [heading("Gain at each candidate"), chart.element, legend(keys.map(([name, paint]) => [name, colour(paint)]))];
  }

  findings(best) {
    const { weights, gain, refusal, mass } = this.judged(this.lambda, this.position, this.missingLeft);
    const sides = this.sides[+this.missingLeft][this.position];
    const list = (values) => values.slice(0, 3).map((value) => number(value)).join("; ") + (values.length > 3 ? "; …" : "");
    const row = (name, cells) => html("tr", {}, html("th", {}, name), cells.map((text) => html("td", {}, text)));
    const table = html(
      "table",
      {},
      html("tr", {}, ["", "Left", "Right"].map((text) => html("th", {}, text))),
      row("Rows", sides.map((side) => whole(side.rows))),
      row("Gradient G", sides.map((side) => list(side.grad))),
      row("Hessian mass H", sides.map((side) => list(side.hess))),
      row("Leaf weight", weights.map(list)),
    );
    const kept = !refusal && gain > this.gamma;
    const verdict = refusal
      ? `Not allowed: ${refusal}.`
      : `${kept ? "Splits" : "Pruned"}: ${number(gain)} − ${number(this.gamma)} = ${number(gain - this.gamma)}`;
    return [
      table,
      html("div", { class: kept ? "verdict" : "verdict pruned", "data-gain": gain }, verdict),
      !refusal && note(this.standing(gain, best)),
      kept && note(this.pruning(gain, mass)),
      this.comparison(),
    ];
  }

  standing(gain, best) {
    if (best.gain - gain <= 1e-9 * Math.abs(best.gain)) return "No candidate on this feature gains more.";
    const { chosen, categorical } = this.split;
    const untried = categorical && this.position === chosen ? " Training tries only the divisions that max_cat_threshold allows." : "";
    return `The best candidate gains ${number(best.gain - gain)} more.${untried}`;
  }

  pruning(gain, mass) {
    const lambda = range(NOTCHES + 1)
      .map((notch) => this.lambdaAt(notch))
      .find((value) => value > this.lambda && this.judged(value, this.position, this.missingLeft).gain <= this.gamma);
    const byLambda = lambda === undefined ? "" : `, λ = ${number(lambda)}`;
    return `It would be pruned by γ ≥ ${number(gain)} (gamma > ${number(2 * gain)})${byLambda} or min_child_weight > ${number(mass)}.`;
  }

  comparison() {
    const { rules, chosen, missing_left, stored_gain } = this.split;
    const found = 2 * this.judged(rules.reg_lambda, chosen, missing_left).gain;
    const stored = `The model stores twice the gain as trained: ${number(stored_gain)}.`;
    if (Math.abs(found - stored_gain) <= 1e-3 * Math.abs(stored_gain)) {
      return html("p", { class: "agrees" }, `${stored} This data gives the same.`);
    }
    const causes = "Training had other rows, weights, parameters or gradients.";
    return html("p", { class: "differs" }, `${stored} This data gives ${number(found)}. ${causes}`);
  }
}

function splitSection({ splits }) {
  const name = ({ tree, node, feature, output }) => `Tree ${tree}, node ${node}: ${feature}${output && ` (${output})`}`;
  const text =
    "A leaf's weight is −G / (H + λ), before the learning rate. A split gains half of what its two sides add to " +
    "G² / (H + λ), and is made only if that is more than γ. Move the sliders to see why this one won.";
  const only = splits.length === 1 ? heading(name(splits[0])) : null;
  return section("splits", "Split explorer", text, only, chooser(splits.map(name), (index) => new Explorer(splits[index]).element));
}
