// Pages work without this script. It keeps them up to date, and sends their forms without leaving them.
const root = document.documentElement;
const byId = (id) => document.getElementById(id);
if (localStorage.rdurableTheme) root.dataset.theme = localStorage.rdurableTheme;

const PATIENCE = 30000; // for a page or an action
const PULSE_EVERY = 1000, PULSE_PATIENCE = 2000; // the server gives Redis half of that

// Gives the text of a good response, and otherwise throws an error that a person can read.
async function ask(url, patience, { signal, ...options } = {}) {
  let response, text;
  try {
    const signals = [AbortSignal.timeout(patience), ...(signal ? [signal] : [])];
    response = await fetch(url, { ...options, cache: "no-store", signal: AbortSignal.any(signals) });
    text = await response.text();
  } catch (error) {
    const slow = error.name === "TimeoutError";
    throw new Error(slow ? "The dashboard's server is not answering." : "The dashboard's server cannot be reached.");
  }
  if (response.ok) return text;
  // An error that is not JSON comes from a proxy.
  const ours = response.headers.get("content-type") === "application/json" && JSON.parse(text).message;
  const message = ours || `The dashboard's server cannot be reached: a proxy answered with status ${response.status}.`;
  throw Object.assign(new Error(message[0].toUpperCase() + message.slice(1)), { status: ours && response.status });
}

let fading;

// An error stays until it is dismissed. A confirmation goes by itself, unless the pointer is on it.
function notify(id, text = "", link = null) {
  clearTimeout(fading);
  if (id === "done") fading = setTimeout(() => byId(id).matches(":hover, :focus-within") || notify(), PATIENCE);
  byId("alert").replaceChildren();
  byId("done").replaceChildren();
  if (text) byId(id).append(text);
  if (link) byId(id).append(" ", Object.assign(document.createElement("a"), link));
}

// Under the pointer

const DOUBLE_CLICK = 500;
let pointer = null, changedUnderPointer = false, clickInDialog = null;
const underPointer = () => pointer && document.elementFromPoint(pointer.x, pointer.y)?.closest("main :is(a, button)");

function track({ clientX: x, clientY: y, pointerType }) {
  if (pointerType !== "mouse") return void (pointer = null);
  if (!pointer || Math.hypot(x - pointer.x, y - pointer.y) > 3) [pointer, changedUnderPointer] = [{ x, y }, false];
}

// Rows keep their places, but what is above them can grow or shrink. The page then scrolls to make up for
// it. Where it cannot, the next click is refused, unless the pointer moves first.
function steadily(change) {
  const before = underPointer(), top = before?.getBoundingClientRect().top;
  const result = change();
  if (before?.isConnected) scrollBy(0, before.getBoundingClientRect().top - top);
  if (underPointer() && underPointer() !== before) changedUnderPointer = true;
  return result;
}

function refuseStrayClick(event) {
  const { detail, target, timeStamp } = event;
  if (!detail) return; // a key press
  // The first half of a double click may have changed what is here. Across a dialog, `detail` can start again.
  const throughDialog = clickInDialog?.pointer === pointer && timeStamp - clickInDialog.timeStamp < DOUBLE_CLICK;
  clickInDialog = target.closest("dialog") && { pointer, timeStamp };
  if ((throughDialog && !clickInDialog) || (detail > 1 && target.closest("button"))) return stop(event);
  if (!changedUnderPointer || !target.closest("a, button")) return;
  changedUnderPointer = false;
  notify("alert", "The page changed under the pointer, so that click did nothing. Look, and click again.");
  stop(event);
}

function stop(event) {
  event.preventDefault();
  event.stopPropagation();
}

// Keeping up to date

let timer, refreshing, drawnAt = Date.now(), trouble = null, held = false;
const isLive = () => byId("live").ariaPressed === "true";

function age(ms) {
  const [unit, length] = [["day", 864e5], ["hour", 36e5], ["minute", 6e4]].find((each) => ms >= each[1]) ?? ["second", 1e3];
  return new Intl.NumberFormat("en", { style: "unit", unit, unitDisplay: "long" }).format(Math.floor(ms / length));
}

function showHealth() {
  const old = age(Date.now() - drawnAt), cause = trouble?.message.replace(/\.?$/, ".") ?? "";
  root.classList.toggle("stale", Boolean(trouble));
  byId("live").textContent = trouble ? "Out of date" : !isLive() ? `${old} old` : held ? "List held" : "Live";
  if (byId("cause").textContent !== cause) byId("cause").textContent = cause; // or it would be read out again
  byId("age").textContent = `What you see is ${old} old.${isLive() ? " Trying again…" : ""}`;
}

async function explain(row) {
  const fate = await ask(row.dataset.fate, PATIENCE).then(JSON.parse, () => null);
  if (fate && row.matches(".closed")) row.querySelector(".state").textContent = fate.message;
}

function fail(error) {
  if (error.status === 401) return location.reload();
  trouble = error;
  showHealth();
}

async function refresh() {
  clearTimeout(timer);
  refreshing?.abort();
  const mine = (refreshing = new AbortController()), began = performance.now();
  let cost = 0;
  try {
    const text = await ask(location.href, PATIENCE, { signal: mine.signal });
    const fresh = new DOMParser().parseFromString(text, "text/html").getElementById("main");
    if (!fresh) throw new Error("Something else answered in the dashboard's place. Reload the page.");
    if (mine.signal.aborted) return;
    held = steadily(() => redraw(byId("main"), fresh, explain));
    [trouble, drawnAt, cost] = [null, Date.now(), performance.now() - began];
    showHealth();
  } catch (error) {
    if (mine.signal.aborted) return;
    fail(error);
  }
  // A page that is costly to draw is asked for less often, and so takes at most a tenth of the server.
  later(Math.max(Math.min(PATIENCE, 10 * cost), byId("main").dataset.every));
}

// A page may be slow because it is large, and is then seldom asked for. The pulse is neither, so it is what
// tells that the server or Redis has stopped. Refreshes stop with it, and begin again with it.
async function feelPulse(wasDown) {
  let down = wasDown;
  try {
    if (isWatched()) {
      await ask(byId("live").dataset.pulse, PULSE_PATIENCE);
      down = false;
      if (wasDown) refresh();
    }
  } catch (error) {
    down = true;
    clearTimeout(timer);
    refreshing?.abort();
    fail(error);
  }
  setTimeout(feelPulse, down ? PULSE_EVERY / 2 : PULSE_EVERY, down);
}

const isWatched = () => !document.hidden && isLive();
const refreshIfWatched = () => isWatched() && refresh();
const later = (ms) => (timer = setTimeout(refreshIfWatched, ms));

// Forms, dialogs and links

async function send(event) {
  const form = event.target, action = event.submitter?.getAttribute("formaction") ?? form.action;
  const body = new URLSearchParams(new FormData(form));
  if (form.method !== "post") return form.closest("[data-in-place]") && showInPlace(event, `?${body}`);
  event.preventDefault();
  if (form.sending) return;
  form.sending = true;
  form.closest("dialog")?.close();
  notify("done", "Sending…");
  try {
    const headers = { "Rdurable-Script": "1" };
    const { message, run_id } = JSON.parse(await ask(action, PATIENCE, { method: "POST", body, headers }));
    notify("done", message, run_id && { textContent: run_id, href: `run?${new URLSearchParams({ id: run_id })}` });
    form.reset();
  } catch (error) {
    const unsure = !error.status || error.status >= 500;
    notify("alert", error.message + (unsure ? " It may have been carried out all the same, so look before you repeat it." : ""));
  }
  form.sending = false;
  await refresh();
  changedUnderPointer = false; // this change was the person's own
}

// Another view of the same page is drawn in place, which keeps what has been typed.
function showInPlace(event, url) {
  event.preventDefault();
  history.pushState(null, "", url);
  refresh().then(() => (changedUnderPointer = false));
}

const IN_PLACE = "[data-in-place] a";
let pressed;

function press(event) {
  pressed = event.target;
  if (pressed.closest(IN_PLACE)) event.preventDefault(); // which leaves the focus where it is
}

function click(event) {
  const { target } = event, link = target.closest(IN_PLACE), opener = target.closest("[commandfor]");
  if (link && !(event.ctrlKey || event.metaKey || event.shiftKey)) showInPlace(event, link.href);
  if (target.matches("dialog") && target === pressed) target.close(); // only its backdrop is bare
  if (!opener) return;
  event.preventDefault(); // not every browser has `command` yet
  const dialog = byId(opener.getAttribute("commandfor"));
  if (dialog.open) return dialog.close();
  dialog.querySelector("form").reset();
  dialog.showModal();
}

addEventListener("DOMContentLoaded", () => {
  const main = byId("main");
  if (!main) return;
  main.addEventListener("submit", send);
  main.addEventListener("mousedown", press);
  main.addEventListener("click", refuseStrayClick, true);
  main.addEventListener("click", click);
  addEventListener("pointermove", track);
  addEventListener("pointerdown", track);
  addEventListener("visibilitychange", refreshIfWatched);
  // After Back, the filters still hold those of the page that was left.
  const resetFilters = () => main.querySelectorAll("form:not([method])").forEach((form) => form.reset());
  addEventListener("popstate", () => refresh().then(resetFilters));
  addEventListener("pageshow", ({ persisted }) => {
    resetFilters();
    if (persisted) refresh();
  });
  byId("live").onclick = ({ target }) => {
    target.ariaPressed = !isLive();
    showHealth();
    refreshIfWatched();
  };
  byId("alert").onclick = byId("done").onclick = ({ target }) => target.matches("a") || notify();
  byId("theme").onclick = () => {
    const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    localStorage.rdurableTheme = root.dataset.theme = dark ? "light" : "dark";
  };
  addEventListener("keydown", (event) => {
    if (event.key === "Escape") notify();
    if (event.key !== "/" || event.target.matches("input, textarea, select")) return;
    event.preventDefault();
    byId("find").focus();
  });
  setInterval(showHealth, 1000);
  setTimeout(feelPulse, PULSE_EVERY, false);
  later(main.dataset.every);
});
