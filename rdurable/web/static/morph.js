// Brings a page up to date without disturbing the person who is using it.
const keyOf = (node) => `${node.nodeName} ${node.dataset?.key ?? node.getAttribute?.("id") ?? ""}`;

// Changes only what differs, so that focus, selection, typed text and open entries stay as they are.
function morph(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) return void (old.nodeValue = fresh.nodeValue);
  if (old.matches("dialog[open]")) return; // it must do what it said when it was opened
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
  for (const parent of [main, ...main.querySelectorAll("section, tbody, ul, dl, .line, .wait, .wait > div, [data-rows]")]) {
    for (const node of [...parent.childNodes]) if (node.nodeType === Node.TEXT_NODE && !node.data.trim()) node.remove();
  }
  return main;
}

const closedAt = new WeakMap();

// A row that the server no longer lists keeps its place and its height, and says what became of it.
function close(row, explain) {
  closedAt.set(row, Date.now());
  row.style.height = `${row.getBoundingClientRect().height}px`;
  row.classList.add("closed");
  row.querySelector("dialog")?.close();
  if (document.activeElement.matches("button") && row.contains(document.activeElement)) row.focus({ preventScroll: true });
  for (const button of row.querySelectorAll("button")) button.disabled = true;
  row.querySelector(".state").textContent = row.dataset.closed;
  if (row.dataset.fate) explain(row);
}

// In a `data-rows` list each row keeps its place, and new ones go last. One that has closed stays for
// `data-stays` seconds, and for as long as the list is in use.
function keepRows(list, fresh, explain) {
  const arrived = Map.groupBy(fresh.children, keyOf);
  const inUse = list.matches(":hover, :focus-within");
  const rows = [...list.children].flatMap((row) => {
    const current = arrived.get(keyOf(row))?.shift();
    if (current) return [current];
    if (!row.matches(".closed")) close(row, explain);
    const typed = [...row.querySelectorAll("input, textarea")].some((field) => field.value !== field.defaultValue);
    return inUse || typed || Date.now() - closedAt.get(row) < 1000 * row.dataset.stays ? [row.cloneNode(true)] : [];
  });
  fresh.replaceChildren(...rows, ...[...arrived.values()].flat());
}

// A `data-held` list has its newest rows first, so under the pointer it gains none and loses none.
// Gives true if that keeps a change back.
function holdRows(list, fresh) {
  const order = (rows) => [...rows].map(keyOf).join("\n");
  if (!list.matches(":hover") || order(list.children) === order(fresh.children)) return false;
  const arrived = Map.groupBy(fresh.children, keyOf);
  fresh.replaceChildren(...[...list.children].map((row) => arrived.get(keyOf(row))?.shift() ?? row.cloneNode(true)));
  return true;
}

// `explain(row)` is called for each row that has just closed and has a `data-fate` to ask.
// Gives true if rows were held back.
function redraw(main, fresh, explain) {
  const both = (selector) =>
    [...main.querySelectorAll(selector)].map((list) => [list, fresh.querySelector(`#${list.id}`)]).filter(([, other]) => other);
  const holders = [];
  for (let node = document.activeElement; main.contains(node); node = node.parentElement) holders.push(node);
  tidy(main), tidy(fresh);
  for (const [list, other] of both("[data-rows]")) keepRows(list, other, explain);
  const held = both("[data-held]").filter(([list, other]) => holdRows(list, other));
  morph(main, fresh);
  // Focus goes to what surrounded a control that has gone, and never to another button.
  if (holders.length && !main.contains(document.activeElement)) {
    holders.find((node) => node.isConnected && node.hasAttribute("tabindex")).focus({ preventScroll: true });
  }
  return held.length > 0;
}
