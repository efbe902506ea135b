// Asks the server what has changed, and changes only that, so that the reader's scroll, choices and focus stay.
const SECONDS_BETWEEN = 2, SECONDS_UNTIL_LOST = 6, SECONDS_TO_ANSWER = 60, SECONDS_OF_LAG_UNSAID = 20;
const READERS_OWN = ["open", "aria-current", "aria-expanded"];

const kind = (node) => node.id || (node.nodeName === "TD" ? "TD" : `${node.nodeName} ${node.className}`);

function morph(old, fresh) {
  if (old.nodeName !== fresh.nodeName) return old.replaceWith(fresh);
  if (old.nodeType !== Node.ELEMENT_NODE) return old.data === fresh.data || (old.data = fresh.data);
  if (old.matches(".chart, [data-own]") || old.isEqualNode(fresh)) return;
  const theirs = (name) => READERS_OWN.includes(name) || (name === "class" && old.matches(".view"));
  for (const { name } of [...old.attributes]) if (!theirs(name) && !fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (!theirs(name) && old.getAttribute(name) !== value) old.setAttribute(name, value);
  morphChildren(old, [...fresh.childNodes]);
}

// A node that is moved loses its focus and its scroll, so those that stay are never moved: the others go.
function morphChildren(old, coming) {
  const named = new Map([...old.children].map((node) => [node.id, node])), wanted = new Set(coming.map((node) => node.id));
  let next = old.firstChild;
  const skipTo = (node) => { while (next !== node) { const gone = next; next = gone.nextSibling; gone.remove(); } };
  for (const node of coming) {
    let same = next;
    if (node.nodeType !== Node.ELEMENT_NODE) same = next?.nodeName === node.nodeName ? next : null;
    else while (same && kind(same) !== kind(node)) same = !node.id && same.id && wanted.has(same.id) ? null : same.nextSibling;
    if (same) {
      skipTo(same);
      next = same.nextSibling;
    } else {
      same = old.insertBefore((node.id && named.get(node.id)) || node, next);
    }
    if (same !== node && !(node.id === "live" && !node.childNodes.length)) morph(same, node);
  }
  skipTo(null);
}

// Holds what is at the top of the window in its place, which not every browser does by itself.
function inPlace(change) {
  const blocks = scrollY ? [...shownView().querySelectorAll(".block, .explorer, details, h2")] : [];
  const seen = blocks.map((node) => [node, node.getBoundingClientRect()]).filter(([, box]) => box.bottom > 0 && box.top < innerHeight);
  const [held, before] = seen.find(([node]) => !seen.some(([other]) => other !== node && node.contains(other))) ?? [];
  change();
  const moved = held?.isConnected ? held.getBoundingClientRect().top - before.top : 0;
  if (Math.abs(moved) >= 1) scrollBy(0, moved);
}

async function fetched(path) {
  const response = await fetch(path, { signal: AbortSignal.timeout(1000 * SECONDS_TO_ANSWER) });
  if (!response.ok) throw new Error(await response.text());
  const { html, ...rest } = await response.json();
  return { root: element("div", { id: "page", innerHTML: html }), ...rest };
}

let heard = { at: Date.now() };
async function refresh() {
  const asked = Date.now(), now = await fetched("live.json");
  const report = now.version !== data.version && await fetched("report.json");
  const addressed = () => byId(location.hash.slice(1)), wasThere = addressed();
  inPlace(() => {
    if (report) morph(byId("page"), report.root);
    morph(byId("live"), now.root.firstElementChild);
    show(shownView() ?? byId("live"));
  });
  if (report) data = report.data;
  data.underway = now.underway;
  const number = location.hash.slice(1);
  if (report && dialog.open && Object.hasOwn(data.numbers, number)) morphChildren(dialog, numberParts(number));
  heard = { at: asked, lag: now.report_age };
  if (fault.textContent !== now.fault) fault.textContent = now.fault;
  sayAge();
  if (!wasThere && addressed()) follow(); else drawCharts();
}

const fault = element("p", { role: "alert" }), age = element("p", {});
document.body.append(element("div", { id: "heard" }, fault, age));
const span = (seconds) => seconds < 90 ? `${Math.round(seconds)} s` : seconds < 5400 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;

function sayAge() {
  const seconds = (Date.now() - heard.at) / 1000;
  const lag = heard.lag === null ? " The report is being made." : heard.lag > SECONDS_OF_LAG_UNSAID ? ` The comparisons are ${span(heard.lag + seconds)} old.` : "";
  age.textContent = document.body.classList.toggle("lost", seconds > SECONDS_UNTIL_LOST)
    ? `Not live: last heard from the server ${span(seconds)} ago, at ${new Date(heard.at).toLocaleTimeString()}.`
    : `Live: last heard ${span(seconds)} ago.${lag}`;
}

async function poll() {
  if (!document.hidden) await refresh().catch(console.warn);
  setTimeout(poll, document.hidden ? 250 : 1000 * SECONDS_BETWEEN);
}
setInterval(sayAge, 1000);
poll();
