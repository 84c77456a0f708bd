// Pages work without this script. It keeps them up to date, and sends their forms without leaving them.
const root = document.documentElement;
const byId = (id) => document.getElementById(id);
if (localStorage.rdurableTheme) root.dataset.theme = localStorage.rdurableTheme;

const keyOf = (node) => `${node.nodeName} ${node.dataset?.key ?? node.getAttribute?.("id") ?? ""}`;

// Changes only what differs, so that focus, selection, typed text and open entries stay as they are.
function morph(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) return void (old.nodeValue = fresh.nodeValue);
  for (const name of old.getAttributeNames()) {
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  const spare = Map.groupBy(old.childNodes, keyOf);
  const pairs = [...fresh.childNodes].map((node) => [spare.get(keyOf(node))?.shift(), node]);
  for (const node of [...spare.values()].flat()) node.remove();
  let next = old.firstChild;
  for (const [kept, node] of pairs) {
    if (kept && kept === next) next = next.nextSibling;
    else old.insertBefore(kept ?? node, next);
    if (kept) morph(kept, node);
  }
}

// Whitespace between tags would pair off wrongly when a row comes or goes, and move the rows after it.
function tidy(main) {
  for (const parent of [main, ...main.querySelectorAll("section, tbody, ul, .line")]) {
    for (const node of [...parent.childNodes]) if (node.nodeType === Node.TEXT_NODE && !node.data.trim()) node.remove();
  }
  return main;
}

let timer, latest = 0;

async function refresh() {
  clearTimeout(timer);
  const turn = ++latest, began = performance.now(), live = byId("live");
  try {
    const response = await fetch(location.href);
    if (response.status === 401) return location.reload();
    if (!response.ok) throw new Error((await response.json()).message);
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
    if (turn === latest) morph(tidy(byId("main")), tidy(fresh.getElementById("main")));
    Object.assign(live, { textContent: "Live", className: "quiet", title: "Keep this page up to date" });
  } catch (error) {
    Object.assign(live, { textContent: "Out of date", className: "quiet stale", title: error.message });
  }
  // A page that is costly to draw is asked for less often, and so takes at most a tenth of the server.
  if (turn === latest) later(Math.min(30000, 10 * (performance.now() - began)));
}

function later(least = 0) {
  const due = () => (document.hidden || byId("live").ariaPressed === "false" ? later() : refresh());
  timer = setTimeout(due, Math.max(least, byId("main").dataset.every));
}

async function send(event) {
  const form = event.target, button = event.submitter;
  if (form.method !== "post") return;
  event.preventDefault();
  if (form.sending) return;
  form.sending = true;
  byId("alert").textContent = "";
  try {
    const body = new URLSearchParams(new FormData(form));
    const response = await fetch(button?.getAttribute("formaction") ?? form.action, { method: "POST", body, redirect: "manual" });
    if (response.type !== "opaqueredirect") throw new Error((await response.json()).message);
    form.reset();
  } catch (error) {
    byId("alert").textContent = error.message;
  }
  if (form.popover) form.hidePopover();
  await refresh();
  form.sending = false;
}

addEventListener("DOMContentLoaded", () => {
  if (!byId("main")) return;
  byId("main").addEventListener("submit", send);
  // By the second half of a double click, the button of another row may have moved under the pointer.
  byId("main").onclick = ({ detail, target }) => !(detail > 1 && target.matches("button"));
  byId("live").onclick = ({ target }) => (target.ariaPressed = target.ariaPressed === "false");
  byId("alert").onclick = ({ target }) => (target.textContent = "");
  byId("theme").onclick = () => {
    const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    localStorage.rdurableTheme = root.dataset.theme = dark ? "light" : "dark";
  };
  addEventListener("keydown", (event) => {
    if (event.key === "Escape") byId("alert").textContent = "";
    if (event.key !== "/" || event.target.matches("input, textarea, select")) return;
    event.preventDefault();
    byId("find").focus();
  });
  later();
});
