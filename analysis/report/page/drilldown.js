// The drill-down that a number opens. Strings are only ever appended as text.
const dialog = document.getElementById("drilldown");

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function grid(columns, rows, className = "") {
  const line = (tag, cells) => element("tr", {}, ...cells.map((cell) => element(tag, {}, cell)));
  const body = element("tbody", {}, ...rows.map((row) => line("td", row)));
  const table = element("table", { className }, element("thead", {}, line("th", columns)), body);
  return element("div", { className: "scroll", tabIndex: 0 }, table);
}

function recordRows(arm, step) {
  return arm.runs.map((run, index) => {
    const steps = [...new Set(["pretrain", step])].map((name) => run.steps[name]).filter(Boolean);
    const paths = steps.map(([path, status]) => element("div", {}, status === "complete" ? path : `${path} (${status})`));
    const [id, url] = run.wandb;
    return [
      index ? "" : element("a", { href: arm.link }, arm.title),
      String(run.seed),
      element("code", {}, ...paths),
      url ? element("a", { href: url, target: "_blank", rel: "noreferrer" }, id || "open") : id && `${id} (offline)`,
    ];
  });
}

function openNumber(name) {
  const number = data.numbers[name], arms = number.arms.map((key) => data.arms[key]);
  const differing = data.settings[number.arms.join("\n")];
  const parts = [
    element("button", { className: "close", onclick: () => dialog.close() }, "Close"),
    element("h2", { id: "drilldown_title" }, number.title),
    ...number.said.map((sentence) => element("p", {}, sentence)),
  ];
  if (number.rows.length) parts.push(element("h3", {}, "Each seed"), grid(number.columns, number.rows, "seeds"));
  if (arms.length > 1) {
    const columns = ["Setting", "Step", ...arms.map((arm) => arm.title)];
    parts.push(element("h3", {}, "Every setting that differs"));
    parts.push(differing.length ? grid(columns, differing, "settings") : element("p", {}, "None."));
  }
  if (arms.length) {
    const rows = arms.flatMap((arm) => recordRows(arm, number.step));
    parts.push(element("h3", {}, "Records"), grid(["Arm", "Seed", "Files", "W&B"], rows, "records"));
  }
  dialog.replaceChildren(...parts);
  if (!dialog.open) dialog.showModal();
}
