// Keeps a page current. It asks for the same URL again, and copies in what has changed.
//
// Nothing may move under the reader. So a figure is replaced only where it stands, and rows come and go
// only when the reader asks, or cannot see them.

const PERIOD_MS = 2000;
const TIMEOUT_MS = 45000;

/** Where the index of the search's focused control is kept for the next page. */
const FOCUS = "rheo-focus";

const mode = document.body.dataset.refresh;

/** The latest version of each live part, by its id. @type {Map<string, Element>} */
const latest = new Map();

/**
 * Whether the reader is pressing, typing or selecting there.
 * @param {Element} element
 */
function isInUse(element) {
  const selection = getSelection();
  const isSelected = selection?.type === "Range" && selection.containsNode(element, true);
  return isSelected || element.matches(":active, :focus-within");
}

/** @param {Element} part */
function rowsOf(part) {
  return new Map([...part.querySelectorAll("[data-key]")].map((row) => [row.getAttribute("data-key"), row]));
}

/**
 * Replaces the cells that differ, unless that changes the row's height. Says whether it could.
 * @param {Element} row
 * @param {Element} fresh
 */
function updateRow(row, fresh) {
  if (row.children.length !== fresh.children.length) return false;
  const changes = [...row.children]
    .map((cell, index) => ({ cell, next: fresh.children[index].cloneNode(true) }))
    .filter(({ cell, next }) => !cell.isEqualNode(next) && !isInUse(cell));
  if (changes.length === 0) return true;
  const height = row.getBoundingClientRect().height;
  for (const { cell, next } of changes) row.replaceChild(next, cell);
  if (Math.abs(row.getBoundingClientRect().height - height) < 0.5) return true;
  for (const { cell, next } of changes) row.replaceChild(cell, next);
  return false;
}

/**
 * Replaces all the rows of a part.
 * @param {Element} part
 */
function showChanges(part) {
  const fresh = latest.get(part.id)?.querySelector(".body");
  if (fresh) part.querySelector(".body")?.replaceWith(fresh.cloneNode(true));
  part.classList.remove("changed");
}

/**
 * @param {Element} part
 * @param {Element} fresh
 * @param {boolean} wasHidden Whether the reader has only just come back to the page.
 */
function updatePart(part, fresh, wasHidden) {
  latest.set(part.id, fresh);
  const body = part.querySelector(".body");
  if (body && !isInUse(body)) {
    const isFollowed = part.getAttribute("data-live") === "follow" && !body.matches(":hover");
    if (isFollowed || wasHidden || part.getBoundingClientRect().top > innerHeight) {
      showChanges(part);
      return;
    }
  }
  const [rows, freshRows] = [rowsOf(part), rowsOf(fresh)];
  const added = [...freshRows.keys()].filter((key) => !rows.has(key)).length;
  let isChanged = added > 0;
  for (const [key, row] of rows) {
    const next = freshRows.get(key);
    const isCurrent = next !== undefined && updateRow(row, next);
    row.classList.toggle("old", !isCurrent);
    isChanged ||= !isCurrent;
  }
  part.classList.toggle("changed", isChanged);
  part.querySelector(".changes")?.replaceChildren(added > 0 && !freshRows.has("none") ? `Show ${added} new` : "Show changes");
}

/** @param {string | null} cause Why the figures are old, or null if they are not. */
function reportOutage(cause) {
  const [outage, clock] = [document.getElementById("outage"), document.getElementById("clock")];
  document.body.classList.toggle("stale", cause !== null);
  if (!outage) return;
  const message = cause === null ? "" : `${cause}. These figures are old: they are from ${clock?.textContent}.`;
  // A screen reader announces each change.
  if (outage.textContent !== message) outage.textContent = message;
  outage.hidden = cause === null;
}

/** @param {boolean} wasHidden */
async function refresh(wasHidden) {
  /** @type {Record<string, string>} */
  const headers = mode === "live" ? { "rheo-refresh": "1" } : {};
  // An application's own login may redirect to another site, where the page's policy lets no request go.
  const response = await fetch(location.href, { headers, redirect: "manual", signal: AbortSignal.timeout(TIMEOUT_MS) });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (mode === "retry") {
    if (response.status < 429) location.reload();
  } else if (response.status === 401 || response.type === "opaqueredirect") {
    reportOutage("You are signed out. Reload the page to sign in");
  } else if (!response.ok) {
    const heading = page.getElementById("problem") && page.querySelector("h1")?.textContent;
    reportOutage(heading || `The server answered ${response.status}`);
  } else if (!document.getElementById("first-steps") !== !page.getElementById("first-steps")) {
    location.reload();
  } else {
    for (const part of document.querySelectorAll("[data-live]")) {
      const fresh = page.getElementById(part.id);
      if (fresh) updatePart(part, fresh, wasHidden);
    }
    document.getElementById("clock")?.replaceChildren(...(page.getElementById("clock")?.childNodes ?? []));
    reportOutage(null);
  }
}

async function keepCurrent() {
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, PERIOD_MS));
    // A page that nobody can see costs nothing.
    const wasHidden = document.hidden;
    if (wasHidden) await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
    await refresh(wasHidden).catch(() => mode === "live" && reportOutage("The server is not answering"));
  }
}

for (const part of document.querySelectorAll("[data-live]")) {
  part.querySelector(".changes")?.addEventListener("click", () => showChanges(part));
}

// A search's address has a fragment, so for the same search again a browser would only scroll.
for (const form of document.querySelectorAll("form")) {
  form.addEventListener("submit", (event) => {
    const query = new URLSearchParams([...new FormData(form)].map(([name, value]) => [name, String(value)]));
    if (!form.matches(".filters") || location.search !== `?${query}`) return;
    event.preventDefault();
    location.reload();
  });
}

// A search loads a new page, where the keyboard goes on from the control that it was in.
const filters = document.querySelector("form.filters");
if (filters instanceof HTMLFormElement) {
  const controls = [...filters.elements];
  filters.addEventListener("submit", () => {
    sessionStorage.setItem(FOCUS, String(controls.indexOf(document.activeElement ?? filters)));
  });
  addEventListener("pageshow", () => {
    const control = controls[Number(sessionStorage.getItem(FOCUS) ?? -1)];
    sessionStorage.removeItem(FOCUS);
    if (!(control instanceof HTMLElement)) return;
    // Not before the browser has gone to the address's fragment, which takes the focus. Nor once the reader has moved on.
    requestAnimationFrame(() => setTimeout(() => document.activeElement === document.body && control.focus()));
  });
}

addEventListener("keydown", (event) => {
  const cancel = document.getElementById("cancel");
  if (!cancel || event.key !== "Escape" || event.isComposing) return;
  // Escape would also stop the next page from loading.
  event.preventDefault();
  cancel.click();
});

function enableIfSelected() {
  const isEmpty = !document.querySelector("[name=pick]:checked");
  for (const button of document.querySelectorAll(".selection button")) button.toggleAttribute("disabled", isEmpty);
}

addEventListener("change", enableIfSelected);
// Going back to a page restores its ticks, with no event of their own.
addEventListener("pageshow", () => setTimeout(enableIfSelected));
enableIfSelected();

// An action's report is not part of the address that is shared, or reloaded.
if (document.getElementById("report")) {
  const address = new URL(location.href);
  for (const name of ["done", "count", "left"]) address.searchParams.delete(name);
  history.replaceState(null, "", address);
}

if (mode) keepCurrent();
