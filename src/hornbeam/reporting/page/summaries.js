// Scores, learning curves, importance and SHAP values.

const PALETTE = ["accent", "high", "low", "extra", "bad", "missing"].map(colour);
const IMPORTANCES = {
  total_gain: "Total gain",
  gain: "Mean gain",
  weight: "Number of splits",
  total_cover: "Total cover",
  cover: "Mean cover",
};

function scoreSection({ scores }) {
  const cards = Object.entries(scores).map(([metric, { value, without_trees, maximised }]) =>
    card(
      heading(metric),
      html("div", { class: "figure" }, number(value)),
      note(`${number(without_trees)} without trees; ${maximised ? "higher" : "lower"} is better`),
    ),
  );
  return section("scores", "Scores", "On this data. If the model was trained on it, they flatter the model.", grid(cards));
}

function curveSection({ curves, rounds }) {
  const sets = [...new Set(curves.map((curve) => curve.data))];
  const paint = (curve) => PALETTE[sets.indexOf(curve.data) % PALETTE.length];
  const cards = [...new Set(curves.map((curve) => curve.metric))].map((metric) => {
    const own = curves.filter((curve) => curve.metric === metric);
    const last = Math.max(1, ...own.map((curve) => curve.rounds.at(-1)));
    const chart = new Chart(metric, 320, 200, [0, last], extent(own.flatMap((curve) => curve.values)));
    chart.yAxis().xAxis(ticks(chart.xs, 5, 1));
    const keys = own.map((curve) => [curve.data, paint(curve)]);
    if (rounds < last) {
      chart.upright(rounds, colour("faint"), DASHED);
      keys.push([`predicts with ${counted(rounds, "round")}`, colour("faint")]);
    }
    for (const curve of own) {
      const broad = curve === own[0] && own.length > 1 && { "stroke-width": 5, opacity: 0.45 }; // it may lie under another
      chart.line(curve.rounds.map((round, index) => [round, curve.values[index]]), paint(curve), broad || {});
    }
    return card(heading(metric), chart.element, legend(keys));
  });
  return section("curves", "Learning curves", "Each metric against the number of rounds.", grid(cards));
}

const nameRoom = (names) => 24 + 8 * Math.min(24, Math.max(4, ...names.map((name) => name.length)));

function importanceSection({ importance }) {
  const kinds = Object.keys(importance);
  const draw = (index) => {
    const pairs = importance[kinds[index]];
    const names = pairs.map(([name]) => name);
    const margins = { left: nameRoom(names), right: 80, top: 0, bottom: 0 };
    const chart = new Chart("Importance", 1040, 26 * pairs.length, [0, pairs[0][1] || 1], [pairs.length, 0], margins);
    pairs.forEach(([, value], row) => {
      chart.box([0, Math.max(value, 0)], [row + 0.8, row + 0.2], colour("accent"), { rx: 3 });
      chart.text(chart.x(Math.max(value, 0)) + 6, chart.y(row + 0.5), number(value), "start");
    });
    return card(chart.names(names).element);
  };
  const text = "What the trees' splits did in training. Cover is the hessian mass that reaches a split.";
  return section("importance", "Importance", text, chooser(kinds.map((kind) => IMPORTANCES[kind]), draw));
}

function swarm(effects) {
  const names = effects.map((effect) => effect.feature);
  const xs = extent([0, ...effects.flatMap((effect) => effect.dots.map(([value]) => value))], 0.02);
  const margins = { left: nameRoom(names), right: 90, top: 18 };
  const chart = new Chart("SHAP summary", 1040, 42 * names.length + 40, xs, [names.length, 0], margins);
  chart.names(names).xAxis(ticks(xs, 10)).upright(0, colour("missing"));
  chart.text(1036, 8, "mean |SHAP|", "end");
  effects.forEach(({ dots, categorical, strength }, row) => {
    chart.across(row + 0.5, colour("rule"));
    chart.text(1036, chart.y(row + 0.5), number(strength, 3), "end", { class: "name" });
    const slots = dots.map(([value]) => Math.round(chart.x(value) / 6));
    dots.forEach(([value, rank], index) => {
      const pile = slots.filter((slot) => slot === slots[index]).length;
      const place = slots.slice(0, index).filter((slot) => slot === slots[index]).length;
      const offset = (place - (pile - 1) / 2) * Math.min(0.15, 0.74 / pile);
      const byValue = `color-mix(in oklab, ${colour("high")} ${Math.round(100 * rank)}%, ${colour("low")})`;
      const style = `fill:${categorical ? colour("accent") : byValue}`;
      const look = rank === null ? { stroke: colour("ink") } : { style, opacity: 0.9 };
      chart.dot(value, row + 0.5 + offset, rank === null ? 2.6 : 3.2, colour("card"), look);
    });
  });
  const keys = legend([["low value", colour("low")], ["high value", colour("high")], ["category", colour("accent")]]);
  keys.append(html("span", {}, html("i", { style: `border:1px solid ${colour("ink")}` }), "missing"));
  return card(heading("Each dot is a group of rows with like SHAP values"), chart.element, keys);
}

function missingText({ categorical, splits, missing_goes_with, missing_share, missing }) {
  const share = `${Math.round(100 * missing_share)}% of its ${counted(splits, "split")}`;
  const companion = categorical ? `the level “${missing_goes_with}”` : missing_goes_with;
  const way = missing_share ? `Missing values go with ${companion} in ${share}, by cover. ` : "";
  return way + (missing ? `The ${whole(missing.rows)} here average ${number(missing.mean, 3)}.` : "");
}

function effectCard(effect, ys) {
  const { groups, missing, categorical } = effect;
  const end = groups.length + (missing ? Math.max(1, groups.length * 0.25) : 0) || 1;
  const chart = new Chart(`Effect of ${effect.feature}`, 320, 200, [0, end], ys, { left: 44, bottom: categorical ? 58 : 22 });
  const points = (side) => groups.map((group, index) => [index + 0.5, group.mean + side * group.deviation]);
  const marks = groups.map((group, index) => [index + 0.5, group.label]);
  const mark = (x, group, paint, whisker) => {
    if (whisker) chart.line([-1, 1].map((side) => [x, group.mean + side * group.deviation]), paint, { "stroke-width": 7, opacity: 0.25 });
    const text = `${group.label}: ${number(group.mean)} ± ${number(group.deviation, 2)}, ${counted(group.rows, "row")}`;
    chart.dot(x, group.mean, whisker ? 4 : 2.6, paint, {}, tip(text));
  };
  chart.yAxis();
  if (categorical) {
    chart.slantedAxis(marks);
  } else {
    chart.xAxis(thinned(marks, chart.x(groups.length) - chart.left));
    chart.line([...points(1), ...points(-1).reverse()], "none", { fill: colour("accent"), opacity: 0.16 });
    chart.line(points(0), colour("accent"));
  }
  groups.forEach((group, index) => mark(index + 0.5, group, colour("accent"), categorical));
  if (missing) {
    chart.upright(groups.length, colour("rule"));
    mark((groups.length + end) / 2, missing, colour("ink"), true);
    chart[categorical ? "slantedAxis" : "xAxis"]([[(groups.length + end) / 2, "missing"]]);
  }
  return card(heading(effect.feature), chart.element, note(missingText(effect)));
}

function effectSection({ effects, outputs }) {
  const draw = (index) => {
    const [output, own] = effects[index];
    if (!own.length) return note("No feature changes this output.");
    const groups = own.flatMap((effect) => [...effect.groups, effect.missing]).filter(Boolean);
    const ys = extent([0, ...groups.flatMap(({ mean, deviation }) => [mean - deviation, mean + deviation])]);
    return [
      swarm(own),
      html("h2", {}, `Effect of each feature${output && ` on ${output}`}`),
      note("The mean SHAP value, with one standard deviation, for groups of rows in order of value. All share one scale."),
      grid(own.map((effect) => effectCard(effect, ys))),
    ];
  };
  const some = effects.length < outputs ? ` The first ${effects.length} of ${outputs} outputs are shown.` : "";
  const text = `How far each feature moves the margin from its average.${some}`;
  return section("effects", "SHAP summary", text, chooser(effects.map(([output]) => output), draw));
}
