// One view at a time, chosen by the address, and the files that the page carries.
const shownView = () => document.querySelector(".view.shown");

function show(view) {
  const isNew = view !== shownView();
  for (const each of document.querySelectorAll(".view")) each.classList.toggle("shown", each === view);
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#${view.id}` ? "page" : null;
  const current = document.querySelector("nav [aria-current]");
  byId("menu").textContent = current.textContent;
  if (isNew) current.scrollIntoView({ block: "nearest" });
  document.title = [view.querySelector("h2:not([id])"), document.querySelector("h1")].filter(Boolean).map((each) => each.textContent).join(" · ");
}

// Each step of the history remembers its view and its place, so that Back returns to both.
history.scrollRestoration = "manual";
function remember(more) {
  const open = [...shownView().querySelectorAll("details[open]")].map((each) => each.id);
  history.replaceState({ ...history.state, ...more, view: shownView().id, top: scrollY, open }, "");
}

let reached = null;  // the anchor whose place is on the screen
async function follow() {
  const id = location.hash.slice(1), before = shownView(), place = history.state;
  reached = null;
  const isNumber = Object.hasOwn(data.numbers, id);
  const target = !isNumber ? byId(id) : before ? null : document.querySelector(`a[href="#${id}"]`);
  show(target?.closest(".view") || byId(place?.view) || (id && before) || document.querySelector(".view"));
  byId("menu").ariaExpanded = "false";
  byId("meaning").togglePopover(false);
  byId("readout").replaceChildren();
  for (const details of [target?.closest("details"), ...(place?.open ?? []).map(byId)]) details?.setAttribute("open", "");
  if (isNumber && before && !place) remember({ isOverView: true });
  if (isNumber) openNumber(id); else dialog.close();
  const isView = !id || target === shownView();
  if (isView && !place) scrollTo(0, 0);
  if (before && before !== shownView()) shownView().focus({ preventScroll: true });
  await drawCharts();
  if (id !== location.hash.slice(1)) return;
  if (place) scrollTo(0, place.top);
  else if (!isView) target?.scrollIntoView({ block: isNumber ? "center" : "start" });
  if (target || isNumber) remember();
  reached = id;
}

async function carried(path) {
  const [, name, suffix] = path.match(/\/(.*)\.(\w+)$/);
  if (suffix === "svg") return paperSvg(data.charts[name]);
  const content = data.files[path];
  return suffix === "pdf" ? Uint8Array.from(atob(content), (letter) => letter.charCodeAt(0)) : content;
}

function save(name, content) {
  element("a", { href: URL.createObjectURL(new Blob([content])), download: name }).click();
}

document.addEventListener("click", async (event) => {
  remember();
  const path = event.target.closest(".files a[download]")?.getAttribute("href");
  if (path && (path.endsWith(".svg") || data.files?.[path])) {
    event.preventDefault();
    save(event.target.download, await carried(path));
  } else if (event.target.id === "skip") {
    shownView().focus();
    event.preventDefault();
  } else if (event.target.matches(".term")) {
    event.preventDefault();
    const term = byId(event.target.hash.slice(1)).textContent;
    byId("meaning").replaceChildren(element("strong", {}, `${term}. `), event.target.title);
    byId("meaning").togglePopover(true);
  } else if (event.target.id === "menu") {
    event.target.ariaExpanded = String(event.target.ariaExpanded !== "true");
  } else if (event.target.id === "theme") {
    const root = document.documentElement;
    const isDark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    root.dataset.theme = isDark ? "light" : "dark";
    stored(() => localStorage.setItem("theme", root.dataset.theme));
  } else if (event.target === dialog && Math.min(event.offsetX, event.offsetY, dialog.offsetWidth - event.offsetX) < 0) {
    dialog.close();
  } else if (event.target.closest("a")?.hash === location.hash && location.hash) {
    history.replaceState(null, "");
    follow();
  }
});
// Closing a panel takes back the step that opened it. One that was opened by its address has none.
dialog.addEventListener("close", () => {
  if (dialog.open || !Object.hasOwn(data.numbers, location.hash.slice(1))) return;
  if (history.state?.isOverView) history.back();
  else history.replaceState(history.state, "", `#${(reached = shownView().id)}`);
});
// To print a link whose anchor is no element, as a number's is, Chromium searches every other link.
for (const [type, from, to] of [["beforeprint", "href", "data-href"], ["afterprint", "data-href", "href"]]) {
  addEventListener(type, () => {
    for (const link of document.querySelectorAll(`a.opens[${from}]`)) {
      link.setAttribute(to, link.getAttribute(from));
      link.removeAttribute(from);
    }
  });
}
for (const type of ["scrollend", "beforeunload"]) addEventListener(type, () => reached === location.hash.slice(1) && remember());
document.addEventListener("toggle", drawCharts, true);
addEventListener("resize", drawCharts);
addEventListener("hashchange", follow);
follow();
