// The drill-down that a number opens. Strings are only ever appended as text.
const dialog = byId("drilldown");

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// A table like the page's own. `remsAColumn` says below which width its rows become cards.
function grid(columns, rows, className, remsAColumn = 7) {
  const line = (tag, cells) => element("tr", {}, ...cells.map((cell, at) => {
    const made = element(tag, {}, cell);
    if (cell !== "" && (at || className === "seeds")) made.dataset.label = columns[at];
    return made;
  }));
  const body = element("tbody", {}, ...rows.map((row) => line("td", row)));
  const table = element("table", { className }, element("thead", {}, line("th", columns)), body);
  return element("div", { className: "scroll", tabIndex: 0, style: `--needs: ${remsAColumn * columns.length}` }, table);
}

const settingsOf = (arm) => Object.fromEntries(Object.entries(arm.settings).map(([step, name]) => [step, data.settings[name]]));

// A row for each setting that differs in a step that all have recorded, even if only some of them have it.
function settingsThatDiffer(titles, settings) {
  const rows = Object.keys(settings[0]).filter((step) => settings.every((each) => each[step])).flatMap((step) =>
    [...new Set(settings.flatMap((each) => Object.keys(each[step])))].sort()
      .map((name) => [name, step, ...settings.map((each) => each[step][name] ?? "does not apply")]))
    .filter((row) => new Set(row.slice(2)).size > 1);
  const table = rows.length ? grid(["Setting", "Step", ...titles], rows, "settings") : element("p", {}, "None.");
  return [element("h3", {}, "Every setting that differs"), table];
}

function recordRows(arm, step) {
  return arm.runs.map((run) => {
    const steps = [...new Set(["pretrain", step])].map((name) => run.steps[name]).filter(Boolean);
    const paths = steps.map(([path, status]) => element("div", {}, status === "complete" ? path : `${path} (${status})`));
    const [id, url] = run.wandb;
    return [
      element("a", { href: arm.link }, arm.title),
      String(run.seed),
      element("code", {}, ...paths),
      url ? element("a", { href: url, target: "_blank", rel: "noreferrer" }, id || "open") : id && `${id} (offline)`,
    ];
  });
}

function numberParts(name) {
  const number = data.numbers[name], arms = number.arms.map((key) => data.arms[key]);
  const parts = [
    element("button", { className: "close", onclick: () => dialog.close() }, "Close"),
    element("h2", { id: "drilldown_title" }, number.title),
    ...number.said.map((sentence) => element("p", {}, sentence)),
  ];
  if (number.rows.length) parts.push(element("h3", {}, "Each seed"), grid(number.columns, number.rows, "seeds", 5));
  if (arms.length > 1) parts.push(...settingsThatDiffer(arms.map((arm) => arm.title), arms.map(settingsOf)));
  if (arms.length) {
    const rows = arms.flatMap((arm) => recordRows(arm, number.step));
    parts.push(element("h3", {}, "Records"), grid(["Arm", "Seed", "Files", "W&B"], rows, "records", 9));
    parts.push(element("p", { className: "note" }, "In a published folder, each file's name ends in .json.gz."));
  }
  return parts;
}

function openNumber(name) {
  dialog.replaceChildren(...numberParts(name));
  if (!dialog.open) dialog.showModal();
}
