const report = JSON.parse(document.getElementById("data").textContent);
const facts = [
  report.objective,
  counted(report.rounds, "round"),
  counted(report.features, "feature"),
  counted(report.rows, "row"),
  report.sampled_rows < report.rows && `summaries from a sample of ${whole(report.sampled_rows)}`,
  report.min_rows > 1 ? `rows pooled in groups of ${report.min_rows} or more` : "single rows may be shown",
];
filled(document.querySelector("main"), {}, [
  note(facts.filter(Boolean).join(" · ")),
  Object.keys(report.scores).length && scoreSection(report),
  report.curves.length && curveSection(report),
  report.importance.weight.length ? importanceSection(report) : note("The model has no splits."),
  report.effects.length && effectSection(report),
  report.splits.length && splitSection(report),
]);
