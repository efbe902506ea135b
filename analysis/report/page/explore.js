// Explore: any runs' curves. Each `.explorer` is one, for the whole study or, with `data-sweep`, for one sweep.
const AXES = { tokens: "tokens", step: "steps", flops: "FLOPs", seconds: "seconds of training" };
const MOST_READ_OUT = 12;

// The report's arms and curves, with the runs under way laid over them.
function study() {
  const arms = new Map(Object.entries(data.explore.arms).map(([key, arm]) => [key, { ...arm, key, settings: settingsOf(arm) }]));
  const curves = { ...data.explore.curves };
  for (const run of data.underway ?? []) {
    const arm = { key: run.key, marks: [], scores: {}, costs: {}, runs: {}, ...run.arm, ...arms.get(run.key) };
    const runs = { ...arm.runs, [run.seed]: [...new Set([run.path, ...(arm.runs[run.seed] ?? [])])] };
    arms.set(run.key, { ...arm, runs, settings: { ...run.arm.settings, ...arm.settings } });
    curves[run.path] ??= run.curves;
  }
  return { arms: [...arms.values()], curves };
}

// What the reader has chosen outlives the element, and a reload. `on` holds each tick by its box's name.
const choices = new Map(JSON.parse(stored(() => sessionStorage.getItem(location.pathname)) ?? "[]"));
function chosen(box) {
  const first = { on: {}, zoom: null, axis: "tokens", seed: "", colour: "", task: "", setting: "", value: "", smoothing: "0" };
  if (!choices.has(box.id)) choices.set(box.id, first);
  return choices.get(box.id);
}
function changed() {
  stored(() => sessionStorage.setItem(location.pathname, JSON.stringify([...choices])));
  return drawCharts();
}
const tick = (...parts) => JSON.stringify(parts);
const distinct = (items) => [...new Set(items)];
const inOrder = (texts) => distinct(texts).sort((a, b) => a - b || a.localeCompare(b, "en", { numeric: true }));
const setting = (arm, name) => arm.settings.pretrain?.[name] ?? "does not apply";
const marksOf = (arms) => distinct(arms.flatMap((arm) => arm.marks.map((mark) => `${arm.sweep}: ${mark}.`)));
const options = (pairs) => pairs.map(([value, text]) => new Option(text, value));
const checkbox = (name, text, className = "") => element("label", { className }, element("input", { type: "checkbox", name }), text);

// Rebuilds a list only if its content has changed, and then gives the focus back.
const filled = new WeakMap();
function fill(parent, content, make) {
  if (filled.get(parent) === JSON.stringify(content)) return;
  filled.set(parent, JSON.stringify(content));
  const focused = parent.contains(document.activeElement) && document.activeElement.name;
  parent.replaceChildren(...make(content));
  [...parent.querySelectorAll("input")].find((input) => input.name === focused)?.focus({ preventScroll: true });
}

function runList(arms) {
  return [...Map.groupBy(arms, ([sweep]) => sweep)].map(([sweep, its]) => element("div", {},
    checkbox(tick("runs", sweep), sweep, "sweep whole"),
    ...its.map(([, key, title, seeds]) => element("div", { className: "arm" },
      checkbox(tick("runs", sweep, key), title),
      element("span", { className: "whole" }, ...seeds.map((seed) => {
        const chip = checkbox(tick("runs", sweep, key, seed), seed, "chip");
        chip.firstChild.ariaLabel = `${title}, seed ${seed}`;
        return chip;
      }))))));
}

// The picked runs, after bringing the lists and menus into line with the data and the reader's choices.
function pickedRuns(box, state, arms, curves) {
  const control = (name) => box.querySelector(`[name=${name}]`), { on } = state;
  const isFirst = (arm) => box.dataset.sweep !== undefined || arm.sweep === (data.explore.first ?? arms[0].sweep);
  const runs = arms.flatMap((arm) => Object.keys(arm.runs).map((seed) => {
    const names = [tick("runs", arm.sweep, arm.key, seed), tick("runs", arm.sweep, arm.key), tick("runs", arm.sweep)];
    return { arm, seed, names, isOn: names.map((name) => on[name]).find((each) => each !== undefined) ?? isFirst(arm) };
  }));
  fill(box.querySelector(".runs"), arms.map((arm) => [arm.sweep, arm.key, arm.title, Object.keys(arm.runs)]), runList);
  for (const input of box.querySelectorAll(".runs input")) {
    const its = runs.filter((run) => run.names.includes(input.name));
    input.checked = its.every((run) => run.isOn);
    input.indeterminate = !input.checked && its.some((run) => run.isOn);
    if (input.matches(".arm > label > *")) input.closest(".arm").classList.toggle("off", !its.some((run) => run.isOn));
  }
  const varied = inOrder(arms.flatMap((arm) => Object.keys(arm.settings.pretrain ?? {})))
    .filter((name) => distinct(arms.map((arm) => setting(arm, name))).length > 1);
  const menus = {
    task: ["pretraining", inOrder(arms.flatMap((arm) => Object.values(arm.runs).flat()).map((path) => curves[path][0].task).filter(Boolean))],
    seed: ["all", inOrder(runs.map((run) => run.seed))],
    colour: ["arm", varied],
    setting: ["choose…", varied],
    value: ["value…", state.setting ? inOrder(arms.map((arm) => setting(arm, state.setting))) : []],
  };
  for (const [name, [none, values]] of Object.entries(menus)) {
    fill(control(name), distinct(["", ...values, state[name]]).map((each) => [each, each || none]), options);
  }
  for (const name of [...Object.keys(menus), "axis", "smoothing"]) if (control(name).value !== state[name]) control(name).value = state[name];
  for (const name of ["logX", "logY"]) control(name).checked = Boolean(on[name]);
  control("value").disabled = !state.setting;
  control("unzoom").disabled = !state.zoom;
  return runs.filter((run) => run.isOn && ["", run.seed].includes(state.seed));
}

// A centred mean, so that no feature moves. It narrows at the ends, and leaves a sparse curve alone.
function smoothed(values, smoothing) {
  return values.map((_, at) => {
    const reach = Math.min(Math.floor(smoothing * values.length / 50), at, values.length - 1 - at);
    return values.slice(at - reach, at + reach + 1).reduce((sum, value) => sum + value) / (2 * reach + 1);
  });
}

// One run's points on one curve. A zoom keeps a point beyond each edge, so that the line reaches it.
function pointsOf(columns, curve, { axis, smoothing, on, zoom }) {
  const xs = columns[axis] instanceof Array ? columns[axis] : columns.tokens.map((tokens) => columns[axis] && tokens * columns[axis]);
  const known = xs.map((x, at) => ({ x, recorded: columns.values[curve][at] })).filter(({ x, recorded }) => x !== null && recorded !== null);
  const means = smoothed(known.map((point) => point.recorded), smoothing), [from, to] = zoom ?? [];
  return known.map((point, at) => ({ ...point, y: means[at] }))
    .filter(({ x, y }, at) => !(on.logX && x <= 0) && !(on.logY && y <= 0) && !(known[at + 1]?.x <= from) && !(known[at - 1]?.x >= to));
}

function panelOf({ curve }, at, state, colours, seeds) {
  const amount = (field, title, isLog, scale, axis) =>
    ({ field, title, type: "quantitative", scale: { nice: false, ...scale, ...(isLog && { type: "log", zero: undefined }) }, axis });
  const x = amount("x", AXES[state.axis], state.on.logX, { domain: state.zoom ?? undefined, zero: !state.zoom }, { labelExpr: `datum.label && datum.value ? format(datum.value, '${state.axis === "flops" ? "~e" : "~s"}') : datum.label && '0'`, tickCount: 4, labelOverlap: "greedy" });
  const y = amount("y", null, state.on.logY, { padding: 6, zero: false }, { labelExpr: "datum.label && format(datum.value, datum.value && abs(datum.value) < 1e-4 ? '~e' : '.6~g')", minExtent: 44, maxExtent: 44, labelOverlap: "greedy" });
  const { dashes, armLegend, seedLegend } = data.explore.style;
  const color = { field: "group", type: "nominal", scale: { domain: [...colours.keys()], range: [...colours.values()] }, legend: { ...armLegend, title: state.colour || null } };
  const strokeDash = { field: "seed", type: "nominal", scale: { domain: seeds, range: dashes }, legend: seedLegend };
  const drag = { name: `zoom${at}`, select: { type: "interval", encodings: ["x"], zoom: false, translate: false } };
  return { title: { text: (state.task ? `${state.task}: ${curve}` : curve).match(/\S.{0,38}(?= |$)|\S{1,39}/g) }, data: { name: `panel${at}` }, layer: [
    { params: [drag], mark: { type: "line", strokeWidth: 1.4, clip: true }, encoding: { x, y, color, strokeDash, detail: { field: "line" } } },
    { transform: [{ filter: "datum.alone" }], mark: { type: "circle", clip: true }, encoding: { x, y, color } },
    { data: { name: `near${at}` }, mark: { type: "circle", size: 45, clip: true }, encoding: { x, y, color } },
  ] };
}

// A line for each curve of each run. Sweeps share runs, and such a run is drawn for the first that is picked.
function linesOf(runs, curves, task) {
  const listed = runs.flatMap(({ arm, seed }) => arm.runs[seed].map((path) => ({ arm, seed, path })));
  return [...Map.groupBy(listed, (run) => run.path).values()].flatMap(([run]) =>
    curves[run.path].filter((columns) => columns.task === task).flatMap((columns) =>
      Object.keys(columns.values).map((curve, place) => ({ ...run, columns, curve, place }))));
}

// Gives each line its `name` and the `group` that colours it, and returns each group's colour.
function coloured(lines, arms, by) {
  const sweeps = distinct(lines.map((line) => line.arm.sweep)), { palette } = data.explore.style;
  for (const line of lines) {
    line.name = sweeps.length > 1 ? `${line.arm.sweep}: ${line.arm.title}` : line.arm.title;
    line.group = by ? setting(line.arm, by) : line.name;
  }
  // Within one sweep, an arm keeps the colour that it has in the other figures.
  const groups = distinct(lines.map((line) => line.group)), ofSweep = arms.filter((arm) => arm.sweep === sweeps[0]);
  const order = by ? inOrder(groups) : sweeps.length > 1 ? groups : ofSweep.map((arm) => arm.title);
  return new Map(order.map((name, at) => [name, palette[at % palette.length]]).filter(([name]) => groups.includes(name)));
}

function chartOf(panels, state, colours) {
  const lines = panels.flatMap((panel) => panel.lines), seeds = inOrder(lines.map((line) => line.seed));
  const said = marksOf(lines.map((line) => line.arm)), { config, palette } = data.explore.style;
  if (Number(state.smoothing)) said.push(`Smoothed over ${4 * state.smoothing}% of each run.`);
  const side = colours.size > palette.length ? "bottom" : "top";  // a long legend would push the curves out of sight
  return {
    config: { ...config, legend: { ...config.legend, orient: side, layout: { [side]: config.legend.layout.bottom } } },
    params: [{ name: "panel", value: LEAST_PANEL }], columns: 2, usermeta: { gutter: 56, grows: true },
    title: said.length ? { text: said, fontSize: 11, offset: 10 } : undefined,
    datasets: Object.fromEntries(panels.flatMap(({ rows }, at) => [[`panel${at}`, rows], [`near${at}`, []]])),
    concat: panels.map((panel, at) => ({ width: LEAST_PANEL, height: 160, ...panelOf(panel, at, state, colours, seeds) })),
  };
}

const explored = new WeakMap();  // by box, what it shows
function drawExplorer(box) {
  const isNew = !box.firstChild;
  if (isNew) mount(box);
  const state = chosen(box), { arms: every, curves } = study(), list = box.querySelector(".runs");
  const arms = every.filter((arm) => arm.sweep === (box.dataset.sweep ?? arm.sweep)), runs = pickedRuns(box, state, arms, curves);
  if (isNew) list.scrollTop = list.querySelector(":checked")?.closest(".runs > *").offsetTop;
  const lines = linesOf(runs, curves, state.task), colours = coloured(lines, arms, state.colour);
  const last = (its) => Math.max(...its.map((line) => line.place));
  const kinds = [...Map.groupBy(lines, (line) => line.curve)].sort(([, a], [, b]) => last(a) - last(b));
  const isOn = ([curve]) => state.on[tick("curve", curve)] ?? true;
  fill(box.querySelector(".curves"), kinds.map(([curve]) => curve), (names) => names.map((name) => checkbox(tick("curve", name), name, "chip")));
  box.querySelectorAll(".curves input").forEach((input, at) => (input.checked = isOn(kinds[at])));
  const panels = kinds.filter(isOn).map(([curve, its]) => ({ curve, lines: its, rows: its.flatMap(({ columns, seed, group }, line) =>
    pointsOf(columns, curve, state).map((point, _, all) => ({ ...point, line, seed, group, alone: all.length === 1 }))) }));

  const lacking = panels.reduce((sum, { lines, rows }) => sum + lines.length - distinct(rows.map((row) => row.line)).length, 0);
  const paths = runs.map(({ arm, seed }) => arm.runs[seed][0]).filter(Boolean);
  box.querySelector(".note").textContent = [
    !runs.length ? "Pick some runs." : !kinds.length ? "These runs have no such curves yet." : !panels.length && "Pick a curve.",
    !box.dataset.sweep && panels.length && `From ${distinct(runs.map(({ arm }) => arm.sweep)).join(", ")}.`,
    distinct(paths).length < paths.length && "A run that several sweeps share is drawn once.",
    ["flops", "seconds"].includes(state.axis) && "FLOPs and time are a pretraining's total, spread evenly over its tokens.",
    lacking && `Lines with no point on these axes: ${lacking}.`,
  ].filter(Boolean).join(" ");
  const chart = panels.length ? chartOf(panels, state, colours) : null;
  explored.set(box, { chart, panels, colours });
  return drawChart(box.querySelector(".chart"), chart);
}

// Marks each line's point nearest the pointer, and lists their values, the nearest lines if there are many.
function readOut(box, event) {
  const { panels, colours } = explored.get(box), view = drawn.get(box.querySelector(".chart"))?.view, said = [];
  const digits = (value) => value.toLocaleString("en", { maximumSignificantDigits: 5, notation: Math.abs(value) > 1e12 ? "scientific" : "standard" });
  if (view) panels.forEach(({ rows, lines, curve }, at) => {
    const area = box.querySelector(`.concat_${at}_group > g > .background`)?.getBoundingClientRect();
    if (!area) return;
    const scale = view.signal("panel") / area.width, [x, y] = [event.clientX - area.left, event.clientY - area.top];
    const isOver = (event.type !== "pointerleave" || event.pointerType === "touch") && x >= 0 && x <= area.width && y >= 0 && y <= area.height;
    const away = (axis, from) => (row) => Math.abs(view.scale(`concat_${at}_${axis}`)(row[axis]) - from * scale);
    const nearest = (some, distance) => some.toSorted((a, b) => distance(a) - distance(b));
    const points = isOver ? [...Map.groupBy(rows, (row) => row.line).values()].map((line) => nearest(line, away("x", x))[0]) : [];
    const near = nearest(points, (row) => Math.hypot(away("x", x)(row), away("y", y)(row))).slice(0, MOST_READ_OUT);
    view.data(`near${at}`, structuredClone(near));
    if (near.length) said.push(element("strong", {}, `${curve}, at ${digits(near[0].x)} ${AXES[chosen(box).axis]}`));
    for (const row of near.toSorted((a, b) => b.y - a.y)) said.push(element("div", { className: row === near[0] ? "nearest" : "" },
      element("span", { style: `color: ${colours.get(row.group).replace(data.explore.style.config.text.color, "inherit")}` }, "●"),
      element("span", {}, `${lines[row.line].name}, seed ${row.seed}`, Math.abs(row.x / near[0].x - 1) > 0.02 ? `, at ${digits(row.x)}` : ""),
      digits(row.y) + (row.y === row.recorded ? "" : ` (recorded ${digits(row.recorded)})`)));
  });
  view?.runAsync();
  const card = byId("readout");
  card.replaceChildren(...said);
  const place = (pointer, size, room) => `${Math.max(4, pointer + 18 + size < room ? pointer + 18 : pointer - 18 - size)}px`;
  Object.assign(card.style, { left: place(event.clientX, card.offsetWidth, innerWidth), top: place(event.clientY, card.offsetHeight, innerHeight) });
}

function shownCsv(box) {
  // An apostrophe keeps a spreadsheet from running text that begins like a formula.
  const field = (value) => (typeof value === "string" ? `"${value.replace(/^(?=\s*[=+\-@])/, "'").replaceAll('"', '""')}"` : value);
  const rows = explored.get(box).panels.flatMap(({ curve, lines, rows }) => rows.map(({ line, x, recorded, y }) => {
    const { arm, seed } = lines[line];
    return [chosen(box).task || "pretraining", curve, arm.sweep, arm.title, Number(seed), x, recorded, y, arm.marks.join(", ")];
  }));
  return [["stage", "curve", "sweep", "arm", "seed", chosen(box).axis, "value", "smoothed", "marks"], ...rows].map((row) => `${row.map(field)}\n`).join("");
}

addEventListener("scroll", () => byId("readout").replaceChildren());

// Makes these runs the only ones picked.
function pickOnly(state, arms, isPicked) {
  for (const name of Object.keys(state.on)) if (name.startsWith('["runs"')) delete state.on[name];
  for (const arm of arms) state.on[tick("runs", arm.sweep, arm.key)] = isPicked(arm);
}

function mount(box) {
  box.append(byId("explorer").content.cloneNode(true));
  const state = () => chosen(box), chart = box.querySelector(".chart");
  box.addEventListener("input", ({ target: { name, type, value, checked } }) => {
    const { on } = state();
    if (type === "checkbox") {
      for (const below of Object.keys(on)) if (below.startsWith(`${name.slice(0, -1)},`)) delete on[below];
      on[name] = checked;
    } else Object.assign(state(), { [name]: value }, name === "setting" && { value: "" });
    if (["axis", "task", "logX"].includes(name)) state().zoom = null;
    if (name === "value" && value) pickOnly(state(), study().arms, (arm) => setting(arm, state().setting) === value);
    changed();
  });
  box.addEventListener("click", async ({ target }) => {
    const name = `${box.dataset.sweep ?? "explore"}_as-shown.${target.name}`;
    if (target.name === "csv") return save(name, shownCsv(box));
    if (target.name === "svg") return explored.get(box).chart && save(name, await paperSvg(explored.get(box).chart));
    if (target.name === "unzoom") state().zoom = null;
    else if (target.name === "none") pickOnly(Object.assign(state(), { value: "" }), study().arms, () => false);
    else if (target.matches(".part")) pickOnly(chosen(byId("every-run")), study().arms, (arm) => arm.sweep === box.dataset.sweep);
    else return;
    changed();
  });
  for (const type of ["pointermove", "pointerdown", "pointerleave"]) chart.addEventListener(type, (event) => readOut(box, event));
  // An update in the middle of a drag would end it.
  chart.addEventListener("pointerdown", () => {
    const dragged = new AbortController(), listen = (type, listener) => addEventListener(type, listener, { signal: dragged.signal });
    drawing = drawing.then(() => dragged.signal.aborted || new Promise((resolve) => (dragged.signal.onabort = resolve)));
    for (const type of ["pointerup", "pointercancel", "blur", "contextmenu"]) listen(type, () => {
      dragged.abort();
      explored.get(box).panels.forEach((_, at) => {
        const range = drawn.get(chart)?.view.signal(`zoom${at}`).x;
        if (range && range[0] !== range[1]) state().zoom = range.toSorted((a, b) => a - b);
      });
      changed();
    });
  });
}

// Any two arms' scores and settings. Nothing is tested here, so there is no interval and no verdict.
function drawPair(box) {
  const { arms } = study(), state = chosen(box), first = arms.filter((arm) => arm.sweep === data.explore.first);
  if (!arms.length) return;
  const pair = [...box.querySelectorAll("select")].map((menu, at) => {
    fill(menu, arms.map((arm) => [arm.key, `${arm.sweep}: ${arm.title}`]), options);
    menu.oninput = () => ((state[menu.name] = menu.value), changed());
    const arm = arms.find(({ key }) => key === state[menu.name]) ?? first[at] ?? arms[at] ?? arms[0];
    if (menu.value !== arm.key) menu.value = arm.key;
    return arm;
  });
  const titles = pair.map((arm, at) => `${"AB"[at]}: ${arm.title}`);
  const cell = (score) => (score ? element("span", {}, score.mean, element("small", {}, score.seeds)) : "not scored");
  const gap = (a, b) => {
    if (!a || !b) return "";
    if (String(a.on) !== String(b.on)) return "not scored alike";
    const decimals = a.mean.split(".")[1].length, form = { minimumFractionDigits: decimals, maximumFractionDigits: decimals };
    return (b.value - a.value).toLocaleString("en", { ...form, signDisplay: "exceptZero" }).replace("-", "−");
  };
  fill(box.lastElementChild, pair.map(({ runs, ...rest }) => rest), () => {
    const rows = distinct(pair.flatMap((arm) => Object.keys(arm.scores))).map((name) => pair.map((arm) => arm.scores[name]))
      .map(([a, b]) => [(a ?? b).title, cell(a), cell(b), gap(a, b)]);
    for (const name of distinct(pair.flatMap((arm) => Object.keys(arm.costs)))) rows.push([name, ...pair.map((arm) => arm.costs[name] ?? ""), ""]);
    return [
      ...marksOf(pair).map((mark) => element("p", { className: "warning" }, mark)),
      ...settingsThatDiffer(titles, pair.map((arm) => arm.settings)),
      element("h3", {}, "Scores and costs: the mean, and each seed under it"),
      rows.length ? grid(["Measure", ...titles, "B minus A"], rows, "scores") : element("p", {}, "None yet."),
    ];
  });
}
