// Draws a chart when it comes into sight, with as many panels in a row as its box has room for.
const LEAST_PANEL = 260, MOST_PANEL = 420, BETWEEN_PANELS = 22, LEAST_FOR_A_WIDE_CHART = 720;
const OPTIONS = { mode: "vega-lite", actions: false, renderer: "svg", logLevel: 1 };
const drawn = new WeakMap();

function laidOut(chart, columns, width) {
  const spec = structuredClone(chart);
  spec.columns = columns;
  spec.params[0].value = width;
  if (columns === 1 && spec.title?.text.split) spec.title.text = spec.title.text.split(/(?<=\.) /);
  for (const panel of spec.concat) {
    panel.width = width;
    if (spec.usermeta?.grows) panel.height = Math.min(380, Math.round(0.6 * width));
    for (const { legend, scale } of panel.layer.map((layer) => layer.encoding.color).filter((color) => color?.legend)) {
      const longest = Math.max(...scale.domain.map((name) => name.length));
      if (columns === 1) legend.orient = "top";  // or it would be screens away
      legend.columns = Math.min(legend.columns, Math.max(1, Math.floor(columns * width / (45 + 6 * longest))));
    }
  }
  return spec;
}

async function drawChart(box, chart) {
  const last = drawn.get(box), room = box.clientWidth;
  if (!room) return;
  if (room < LEAST_FOR_A_WIDE_CHART) chart = chart?.usermeta?.narrow ?? chart;
  const shape = JSON.stringify([room, { ...chart, datasets: null }]), values = JSON.stringify(chart?.datasets);
  if (last?.shape === shape) {
    if (last.values === values) return;
    for (const [name, rows] of Object.entries(structuredClone(chart.datasets))) last.view.data(name, rows);
    last.values = values;
    return last.view.runAsync();
  }
  last?.view.finalize();
  drawn.delete(box);
  if (!chart) return box.replaceChildren();
  const { gutter = 12, grows = false } = chart.usermeta ?? {};  // `gutter` is what a panel's axis takes
  const most = Math.min(chart.concat.length, chart.concat.length === 4 ? 2 : 3);
  const columns = Math.max(1, Math.min(most, Math.floor(room / (LEAST_PANEL + 65))));
  const description = box.ariaLabel, embed = (width) => vegaEmbed(box, laidOut(chart, columns, width), OPTIONS);
  box.style.minHeight = `${box.offsetHeight}px`;  // an empty box would move the reader's place
  const trial = Math.min(grows ? room : MOST_PANEL * (chart.concat.length > 1 ? 1 : 1.4), Math.floor((room - BETWEEN_PANELS * (columns - 1) - 12) / columns) - gutter);
  let { view } = await embed(trial);
  // What axes and labels take is known only once they are drawn.
  const excess = box.querySelector("svg").width.baseVal.value - room;
  if (excess > (grows ? 0.03 * room : 0)) {
    view.finalize();
    ({ view } = await embed(Math.max(grows ? LEAST_PANEL : 200, trial - Math.ceil(excess / columns))));
  }
  await view.description(description).runAsync();
  box.style.minHeight = "";
  view.addEventListener("click", (_, item) => {
    remember();
    if (item?.datum?._opens) location.hash = item.datum._opens;
  });
  drawn.set(box, { shape, values, view });
}

let drawing = Promise.resolve();
function drawCharts() {
  const ways = { "[data-chart]": (box) => drawChart(box, data.charts[box.dataset.chart]), ".explorer": drawExplorer, "#pair": drawPair };
  for (const [kind, draw] of Object.entries(ways)) for (const box of document.querySelectorAll(`.view.shown ${kind}`)) {
    drawing = drawing.then(() => box.checkVisibility() && draw(box)).catch(console.error);
  }
  return drawing;
}

async function paperSvg(chart) {
  const { view } = await vegaEmbed(document.createElement("div"), structuredClone(chart), OPTIONS);
  return view.toSVG().finally(() => view.finalize());
}
