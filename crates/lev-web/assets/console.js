// Keeps a page of the console live, and sends its forms. All HTML comes from the console's own templates; the
// attributes that this script acts on are listed in `html.rs`.

/**
 * @typedef {{id: string, parent: ?string, kept_start: number, text: string, kept_end: number}} Patch
 * @typedef {{title: string, patches: Patch[], cursor: ?number}} PageChange
 * @typedef {{url: string, title: string, text: string}} Announcement
 * @typedef {{daemon: string, count: number, items: Announcement[]}} Status
 * @typedef {{error?: string, notice?: string, go_to?: string, dialog?: string, key?: string}} Outcome
 * @typedef {HTMLInputElement | HTMLTextAreaElement | HTMLSelectElement} Field
 */

const LOCK_MS = 750;
const GAP_MS = 2000;
const RETRY_MS = 1000;
/** The console sends a status every 15 seconds. */
const SILENCE_MS = 40_000;
const UNREACHABLE = "The console cannot be reached. What you typed is kept; send it again when it is back.";

/** @type {(selector: string, root?: ParentNode) => HTMLElement[]} */
const all = (selector, root = document) => [.../** @type {NodeListOf<HTMLElement>} */ (root.querySelectorAll(selector))];
/** @type {(selector: string, root?: ParentNode) => HTMLElement} */
const one = (selector, root = document) => /** @type {HTMLElement} */ (root.querySelector(selector));
/** @type {(event: Event, selector: string) => ?HTMLElement} */
const hit = (event, selector) => (event.target instanceof Element ? event.target.closest(selector) : null);
/** @type {(id: string) => DocumentFragment} */
const copyOf = (id) => document.importNode(/** @type {HTMLTemplateElement} */ (one(id)).content, true);

/** @param {string} html */
function parse(html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  for (const time of all("time", template.content)) wordTime(time);
  return template.content;
}

/** A paragraph of the script's own, which a new rendering leaves where it is.
 * @param {string} className @param {string} text */
function remark(className, text) {
  const paragraph = Object.assign(document.createElement("p"), { className, textContent: text, tabIndex: -1 });
  paragraph.dataset.extra = "";
  return paragraph;
}

/** @param {HTMLElement} time */
function wordTime(time) {
  const date = new Date(time.getAttribute("datetime") ?? "");
  const minutes = Math.round((date.getTime() - Date.now()) / 60_000);
  const relative = new Intl.RelativeTimeFormat("en", { style: "short" });
  time.title = date.toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
  if (minutes === 0) time.textContent = "just now";
  else if (Math.abs(minutes) < 90) time.textContent = relative.format(minutes, "minute");
  else if (Math.abs(minutes) < 24 * 60) time.textContent = relative.format(Math.round(minutes / 60), "hour");
  else time.textContent = time.title;
}

// Changing the page

/** Attributes that belong to the reader or to this script. */
const KEPT_ATTRIBUTES = ["open", "aria-disabled", "aria-busy", "data-answered"];

/** Makes `old` like `fresh`, and keeps its focus, its folds and what is typed in it.
 * @param {Element} old @param {Element} fresh */
function morph(old, fresh) {
  const source = fresh.getAttribute("data-src");
  const hadSource = old.hasAttribute("data-src");
  if (old.hasAttribute("data-own") && fresh.hasAttribute("data-own")) return;
  if (source !== null && source === old.getAttribute("data-src")) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (KEPT_ATTRIBUTES.includes(name) || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  if (source !== null) seen.delete(old);
  if (old instanceof HTMLTemplateElement || old instanceof HTMLTextAreaElement || (hadSource && source !== null)) return;
  const chosen = old instanceof HTMLSelectElement ? old.value : "";
  morphChildren(old, fresh);
  if (old instanceof HTMLSelectElement) old.value = chosen;
}

/** @param {Element} parent @param {Element} fresh */
function morphChildren(parent, fresh) {
  /** @type {(node: Node) => string} */
  const kindOf = (node) => node.nodeName + (node instanceof Element ? `#${node.getAttribute("id") ?? ""}` : "");
  /** @type {(node: ?Node) => boolean} */
  const isExtra = (node) => node instanceof Element && node.hasAttribute("data-extra");
  const unused = Map.groupBy([...parent.childNodes].filter((node) => !isExtra(node)).reverse(), kindOf);
  const pairs = [...fresh.childNodes].map((node) => ({ node, old: unused.get(kindOf(node))?.pop() }));
  for (const node of [...unused.values()].flat()) remove(node);

  let place = parent.firstChild;
  for (const { node, old } of pairs) {
    while (isExtra(place)) place = place?.nextSibling ?? null;
    if (old === place) place = place.nextSibling;
    else parent.insertBefore(old ?? node, place);
    if (old instanceof Element && node instanceof Element) morph(old, node);
    else if (old && old.nodeValue !== node.nodeValue) old.nodeValue = node.nodeValue;
  }
}

/** A card that was settled elsewhere leaves a gap for a moment, to take a tap that was on its way.
 * @param {ChildNode} node */
function remove(node) {
  if (node.contains(document.activeElement)) one("main").focus({ preventScroll: true });
  if (!(node instanceof HTMLElement && node.matches("#cards > :not([data-answered])"))) return node.remove();
  const areas = /** @type {HTMLTextAreaElement[]} */ (all("textarea", node));
  const typed = areas.filter((area) => area.value !== area.defaultValue).map((area) => area.value).join("\n");
  const gap = remark("settled", typed ? `Settled elsewhere. You had written:\n\n${typed}` : "Settled elsewhere");
  gap.style.minHeight = `${node.offsetHeight}px`;
  localStorage.removeItem(`draft:${node.id}`);
  node.replaceWith(gap);
  if (!typed) setTimeout(() => changePage(() => gap.remove()), GAP_MS);
}

/** Whether the page stays at the end of its transcript. Scrolling up ends that, and reaching the end starts it again. */
let isFollowing = Boolean(one("#composer"));
let lastScrollY = 0;

function noteScrolling() {
  const isAtEnd = document.documentElement.scrollHeight - scrollY - innerHeight < 4;
  if (scrollY !== lastScrollY && (isAtEnd || scrollY < lastScrollY)) isFollowing = isAtEnd && Boolean(one("#composer"));
  lastScrollY = scrollY;
  one("#to-end")?.toggleAttribute("hidden", isFollowing || isAtEnd);
}

/** It stops at the top of a new request, so that no one is offered its buttons without its start.
 * @param {HTMLElement} [newCard] */
function followTranscript(newCard) {
  if (isFollowing) scrollTo(0, document.documentElement.scrollHeight);
  lastScrollY = scrollY;
  if (isFollowing && newCard && newCard.getBoundingClientRect().top < one("#run-header").getBoundingClientRect().bottom) {
    newCard.scrollIntoView();
  }
  noteScrolling();
}

function goToEnd() {
  isFollowing = true;
  followTranscript(one("#cards > .card") ?? undefined);
}

/** Where the reader was before a reload or a step back. It is gone to once that part of the page is there.
 * @type {?{id: string, top: number}} */
let wantedPlace = history.state ?? (location.hash ? { id: location.hash.slice(1), top: innerHeight / 4 } : null);

function rememberPlace() {
  const part = all(".entry, .file").find((element) => element.getBoundingClientRect().bottom > innerHeight / 4);
  history.replaceState(part && !isFollowing ? { id: part.id, top: part.getBoundingClientRect().top } : null, "");
}

function returnToPlace() {
  const part = wantedPlace && document.getElementById(wantedPlace.id);
  if (!wantedPlace || !part) return;
  isFollowing = false;
  scrollBy(0, part.getBoundingClientRect().top - wantedPlace.top);
  wantedPlace = null;
}

/** Makes a change, follows the end of a transcript, and locks what has moved under the reader's finger.
 * @param {() => void} change */
function changePage(change) {
  /** @type {(element: Element) => number} */
  const placeOf = (element) => (element.querySelector(".buttons, .options") ?? element).getBoundingClientRect().top;
  noteScrolling();
  const before = new Map(all("[data-guard]").map((element) => [element, placeOf(element)]));
  change();
  prepareNewParts();
  followTranscript(all("#cards > .card").find((card) => !before.has(card)));
  const hasMoved = (/** @type {HTMLElement} */ element) => Math.abs(placeOf(element) - (before.get(element) ?? Infinity)) > 4;
  for (const element of all("[data-guard]").filter(hasMoved)) lock(element);
}

/** @type {WeakMap<Element, number>} */
const lockTimers = new WeakMap();

/** @param {HTMLElement} guarded */
function lock(guarded) {
  /** @type {(state: ?string) => void} */
  const setState = (state) => all("button:not([data-close]), .button", guarded).forEach((button) => (button.ariaDisabled = state));
  clearTimeout(lockTimers.get(guarded));
  setState("true");
  lockTimers.set(guarded, setTimeout(() => setState(null), LOCK_MS));
}

/** @type {WeakSet<Element>} */
const seen = new WeakSet();
const nearby = new IntersectionObserver(
  (entries) => entries.filter((entry) => entry.isIntersecting).forEach((entry) => load(entry.target)),
  { rootMargin: "1200px" },
);

function prepareNewParts() {
  for (const element of all("[data-src], form[data-draft], .chunk").filter((element) => !seen.has(element))) {
    seen.add(element);
    if (element instanceof HTMLFormElement) restoreDraft(element);
    else if (element.dataset.src) nearby.observe(element);
    else one("button", element)?.setAttribute("tabindex", "0");
  }
}

/** @param {Element} element */
async function load(element) {
  const source = element.getAttribute("data-src") ?? "";
  nearby.unobserve(element);
  try {
    const response = await fetch(source);
    if (response.status === 503) throw new Error("the daemon is away");
    const content = response.ok ? parse(await response.text()) : remark("caution", (await response.json()).error);
    if (element.getAttribute("data-src") === source) changePage(() => fill(element, content));
  } catch {
    setTimeout(() => nearby.observe(element), RETRY_MS);
  }
}

/** What grows above the reader does not move what they read.
 * @param {Element} element @param {Node} content */
function fill(element, content) {
  const isAbove = element.matches(".earlier") || element.getBoundingClientRect().bottom < 0;
  const next = element.nextElementSibling ?? element.closest(".entry, .file")?.nextElementSibling;
  const top = next?.getBoundingClientRect().top ?? 0;
  if (element.hasAttribute("data-replace")) element.replaceWith(content);
  else element.replaceChildren(content);
  if (isAbove && next) scrollBy(0, next.getBoundingClientRect().top - top);
  if (element.id === "files") returnToPlace();
}

// Following the console

let title = document.body.dataset.title ?? "";
let cursor = document.body.dataset.cursor ?? null;
let count = Number(one("#count")?.textContent);
let following = new AbortController();
const otherTabs = new BroadcastChannel("status");

/** Reads a stream until `signal` ends it, and comes back whenever it breaks.
 * @param {() => string} address @param {AbortSignal} signal @param {(change: PageChange, html: Map<string, string>) => void} [onPage] */
async function follow(address, signal, onPage) {
  while (!signal.aborted) {
    const source = new EventSource(address());
    const lastHtml = new Map();
    const { promise: ended, resolve: end } = /** @type {PromiseWithResolvers<unknown>} */ (Promise.withResolvers());
    let silence = setTimeout(end, SILENCE_MS);
    signal.onabort = end;
    source.onerror = end;
    source.addEventListener("page", (event) => onPage?.(JSON.parse(event.data), lastHtml));
    source.addEventListener("status", (event) => {
      clearTimeout(silence);
      silence = setTimeout(end, SILENCE_MS);
      const status = JSON.parse(event.data);
      showStatus(status);
      otherTabs.postMessage(status);
      announce(status.items);
    });
    await ended;
    clearTimeout(silence);
    source.close();
    await new Promise((resolve) => setTimeout(resolve, signal.aborted ? 0 : RETRY_MS / 2));
    if (!signal.aborted) await findOutWhy();
  }
}

async function findOutWhy() {
  const response = await fetch("/status", { method: "HEAD", signal: AbortSignal.timeout(5000) }).catch(() => null);
  if (response?.status === 401) location.reload();
  showBanner("Not connected to the console. Trying again…");
  await new Promise((resolve) => setTimeout(resolve, response?.ok ? 0 : RETRY_MS));
}

/** A browser has few connections to one host, so all hidden tabs share one. */
function startFollowing() {
  following.abort();
  following = new AbortController();
  const { signal } = following;
  if (document.hidden) {
    navigator.locks.request("status", { signal }, () => follow(() => "/status", signal)).catch(() => {});
    return;
  }
  const address = () => {
    const url = new URL(location.href);
    if (cursor !== null) url.searchParams.set("since", cursor);
    return url.href;
  };
  follow(address, signal, applyPageChange);
}

/** @param {PageChange} change @param {Map<string, string>} lastHtml */
function applyPageChange(change, lastHtml) {
  changePage(() => {
    for (const { id, parent, kept_start, text, kept_end } of change.patches) {
      const last = lastHtml.get(id) ?? "";
      const html = last.slice(0, kept_start) + text + last.slice(last.length - kept_end);
      lastHtml.set(id, html);
      const fresh = /** @type {Element} */ (parse(html).firstElementChild);
      const old = document.getElementById(id);
      if (old) morph(old, fresh);
      else if (parent) document.getElementById(parent)?.append(fresh);
    }
  });
  cursor = change.cursor?.toString() ?? null;
  title = change.title;
  showTitle();
}

function showTitle() {
  document.title = `${count ? `(${count}) ` : ""}${title} · lev`;
}

/** @param {Status} status */
function showStatus(status) {
  count = status.count;
  Object.assign(one("#count"), { textContent: count, hidden: count === 0 });
  navigator.setAppBadge?.(count).catch(() => {});
  showTitle();
  showBanner(status.daemon === "gone" ? "The daemon is not running. This page catches up when it is back." : "");
}

/** @param {string} text */
function showBanner(text) {
  if (one("#banner").textContent !== text) changePage(() => (one("#banner").textContent = text));
}

let toastTimer = 0;

/** @param {string} text */
function showNotice(text) {
  one("#toast").textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => one("#toast").replaceChildren(), 3000 + 50 * text.length);
}

/** Raises a notification for each new item, once for all tabs, and takes back those of items that have gone.
 * @param {Announcement[]} items */
async function announce(items) {
  const announced = JSON.parse(localStorage.getItem("announced") ?? "[]");
  const addresses = items.map((item) => item.url);
  if (items.length > 0 || !one("#banner").textContent) localStorage.setItem("announced", JSON.stringify(addresses));
  if (globalThis.Notification?.permission !== "granted") return;
  const worker = await navigator.serviceWorker.ready;
  for (const shown of await worker.getNotifications()) if (!addresses.includes(shown.tag)) shown.close();
  for (const item of items.filter((item) => !announced.includes(item.url) && !document.hasFocus())) {
    await worker.showNotification(item.title, { body: item.text, tag: item.url, icon: "/icon-192.png" });
  }
}

// Forms

/** @type {(form: HTMLFormElement) => Field[]} */
const fieldsOf = (form) => /** @type {Field[]} */ (all("textarea, select, input:not([type=hidden])", form));
/** @type {(field: Field) => string} */
const valueOf = (field) => (field.type === "checkbox" ? String(/** @type {HTMLInputElement} */ (field).checked) : field.value);

/** @param {HTMLFormElement} form */
function saveDraft(form) {
  const draft = Object.fromEntries(fieldsOf(form).map((field) => [field.name, valueOf(field)]));
  localStorage.setItem(`draft:${form.dataset.draft}`, JSON.stringify(draft));
}

/** @param {HTMLFormElement} form */
function restoreDraft(form) {
  for (const zone of all("[data-time-zone]", form)) {
    /** @type {HTMLInputElement} */ (zone).value = Intl.DateTimeFormat().resolvedOptions().timeZone;
  }
  const draft = JSON.parse(localStorage.getItem(`draft:${form.dataset.draft}`) ?? "{}");
  for (const field of fieldsOf(form).filter((field) => field.name in draft && draft[field.name] !== valueOf(field))) {
    if (field instanceof HTMLInputElement && field.type === "checkbox") field.checked = !field.checked;
    else field.value = draft[field.name];
    field.closest("details:not(.menu)")?.setAttribute("open", "");
  }
}

/** Posts a form's fields. Until the console has answered, the same fields go with the same idempotency key.
 * @param {string} address @param {URLSearchParams} fields @returns {Promise<Outcome>} */
async function post(address, fields) {
  const request = `unanswered:${address}?${fields}`;
  const key = sessionStorage.getItem(request) ?? crypto.randomUUID();
  try {
    sessionStorage.setItem(request, key);
  } catch {
    return { error: "This is too long to send from a browser." };
  }
  fields.set("key", key);
  try {
    const headers = { "x-lev-key": localStorage.getItem("key") ?? "" };
    const response = await fetch(address, { method: "POST", headers, body: fields });
    const outcome = await response.json();
    if (response.status < 500) sessionStorage.removeItem(request);
    return outcome;
  } catch {
    return { error: UNREACHABLE };
  }
}

/** @param {HTMLFormElement} form @param {?HTMLElement} button */
async function send(form, button) {
  if (form.ariaBusy) return;
  const address = button?.getAttribute("formaction") ?? form.getAttribute("action") ?? "";
  const fields = new URLSearchParams(/** @type {string[][]} */ ([...new FormData(form, button)]));
  const card = form.closest(".card");
  const menu = form.closest(".menu");
  form.ariaBusy = "true";
  card?.setAttribute("data-answered", "");
  one(".error", form)?.remove();
  const outcome = await post(address, fields);
  form.ariaBusy = null;
  if (outcome.error) {
    card?.removeAttribute("data-answered");
    if (form.isConnected) changePage(() => form.append(Object.assign(remark("error", outcome.error ?? ""), { role: "alert" })));
    else showNotice(outcome.error);
    return;
  }
  if (form.matches(".comment")) form.replaceWith(remark("comment sent", fields.get("text") ?? ""));
  clear(form, fields.get("text") ?? "");
  menu?.removeAttribute("open");
  if (form.matches("#composer")) goToEnd();
  act(outcome);
}

/** Empties a form that has been sent. What was typed after a message, while that was on its way, stays.
 * @param {HTMLFormElement} form @param {string} sent */
function clear(form, sent) {
  const message = form.matches("#composer") ? form.querySelector("textarea") : null;
  const rest = message?.value.startsWith(sent) ? message.value.slice(sent.length) : message?.value;
  form.reset();
  localStorage.removeItem(`draft:${form.dataset.draft}`);
  if (message && rest) {
    message.value = rest;
    saveDraft(form);
  }
}

/** @param {Outcome} outcome */
function act({ key, dialog, go_to, notice }) {
  if (key) localStorage.setItem("key", key);
  if (dialog) showDialog(parse(dialog));
  if (go_to && notice) sessionStorage.setItem("notice", notice);
  else if (notice) showNotice(notice);
  if (go_to && key) location.replace(go_to);
  else if (go_to) location.assign(go_to);
}

const dialog = /** @type {HTMLDialogElement} */ (one("#dialog"));

/** @param {DocumentFragment} content */
function showDialog(content) {
  changePage(() => {
    dialog.replaceChildren(content);
    dialog.showModal();
  });
}

/** @param {HTMLFormElement} form @param {HTMLElement} button */
function confirmFirst(form, button) {
  const question = copyOf("#confirm");
  one("h2", question).textContent = button.dataset.confirm ?? "";
  const yes = one("[data-yes]", question);
  yes.textContent = button.textContent;
  yes.onclick = () => {
    dialog.close();
    if (button.isConnected) send(form, button);
  };
  showDialog(question);
}

/** @param {Record<string, string>} place The line that it is about, as the values of its hidden fields. */
function commentForm(place) {
  const form = /** @type {HTMLFormElement} */ (copyOf("#comment").firstElementChild);
  for (const [name, value] of Object.entries(place)) one(`[name=${name}]`, form).setAttribute("value", value);
  form.dataset.draft = location.pathname + JSON.stringify(place);
  return form;
}

/** @param {HTMLElement} line */
function openComment(line) {
  if (!line.nextElementSibling?.matches("form")) {
    const form = commentForm({
      path: line.closest(".diff")?.getAttribute("data-path") ?? "",
      turn: new URLSearchParams(location.search).get("turn") ?? "",
      line: one(".number", line).textContent,
      code: one("code", line).textContent,
      is_removed: String(line.matches(".removed")),
    });
    all("#unsent form").find((listed) => listed.dataset.draft === form.dataset.draft)?.remove();
    changePage(() => line.after(form));
  }
  line.nextElementSibling?.querySelector("textarea")?.focus();
}

/** Comments from an earlier visit are listed with the code that they were about, because that may have moved. */
function listUnsentComments() {
  const prefix = `draft:${location.pathname}`;
  for (const name of Object.keys(localStorage).filter((name) => name.startsWith(`${prefix}{`))) {
    const place = JSON.parse(name.slice(prefix.length));
    const form = commentForm(place);
    form.prepend(remark("quiet", `Not sent yet: on ${place.path}, line ${place.line}`), remark("document", place.code));
    one("#unsent").append(form);
  }
}

/** Gives a function that does `work` once it has not been called for a moment.
 * @param {() => void} work */
function afterPause(work) {
  let timer = 0;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(work, 200);
  };
}

const applyFilterSoon = afterPause(applyFilter);

function applyFilter() {
  const filled = fieldsOf(/** @type {HTMLFormElement} */ (one("[data-filter]"))).filter((field) => field.value);
  history.replaceState(null, "", `?${new URLSearchParams(filled.map((field) => [field.name, field.value]))}`);
  startFollowing();
}

// Events

addEventListener("submit", (event) => {
  const form = /** @type {HTMLFormElement} */ (event.target);
  event.preventDefault();
  if (form.matches("[data-filter]")) applyFilter();
  else if (event.submitter?.dataset.confirm) confirmFirst(form, event.submitter);
  else send(form, event.submitter);
});

addEventListener("input", (event) => {
  const form = /** @type {?HTMLFormElement} */ (hit(event, "form"));
  if (form?.dataset.draft) saveDraft(form);
  if (form?.matches("[data-filter]")) applyFilterSoon();
});

/** A tap on a locked button does nothing but lock it anew, so a burst of taps answers only one request.
 * @param {MouseEvent} event */
function stopLockedTap(event) {
  const guarded = hit(event, "[aria-disabled]")?.closest("[data-guard]");
  if (!(guarded instanceof HTMLElement)) return;
  event.preventDefault();
  event.stopPropagation();
  lock(guarded);
}
addEventListener("click", stopLockedTap, { capture: true });

addEventListener("click", (event) => {
  // A finger needs the whole line, and a mouse needs it for selecting text.
  const line = hit(event, matchMedia("(hover: hover)").matches ? "button.number" : ".chunk > .line")?.closest(".line");
  const discarded = hit(event, "[data-discard]")?.closest("form");
  if (line instanceof HTMLElement) openComment(line);
  if (hit(event, ".entry summary")) isFollowing = false;
  if (hit(event, "#to-end")) goToEnd();
  if (discarded) {
    localStorage.removeItem(`draft:${discarded.dataset.draft}`);
    discarded.previousElementSibling?.querySelector("button")?.focus();
    discarded.remove();
  }
  if (hit(event, "[data-close]")) dialog.close();
  if (hit(event, "#notify")) Notification.requestPermission().then(offerNotifications);
  if (!hit(event, ".menu, dialog")) one(".menu[open]")?.removeAttribute("open");
});

addEventListener("keydown", (event) => {
  const area = hit(event, "textarea");
  const number = hit(event, "button.number");
  const sendsByItself = area?.closest("#composer") && !event.shiftKey && matchMedia("(hover: hover)").matches;
  if (area && event.key === "Enter" && !event.isComposing && (event.ctrlKey || event.metaKey || sendsByItself)) {
    const form = /** @type {HTMLFormElement} */ (area.closest("form"));
    event.preventDefault();
    form.requestSubmit(area.dataset.sends ? one(`button[value=${area.dataset.sends}]`, form) : null);
  }
  if (number && ["ArrowUp", "ArrowDown"].includes(event.key)) {
    const numbers = all("button.number");
    event.preventDefault();
    numbers[numbers.indexOf(number) + (event.key === "ArrowUp" ? -1 : 1)]?.focus();
  }
  if (event.key === "Escape") one(".menu[open]")?.removeAttribute("open");
});

function offerNotifications() {
  one("#notify")?.toggleAttribute("hidden", globalThis.Notification?.permission !== "default");
}

function startPage() {
  navigator.serviceWorker?.register("/worker.js").catch(() => {});
  for (const time of all("time")) wordTime(time);
  setInterval(() => all("time").forEach(wordTime), 30_000);
  if (one("#unsent")) listUnsentComments();
  if (one("#composer, #files")) {
    history.scrollRestoration = "manual";
    returnToPlace();
    followTranscript(one("#cards > .card") ?? undefined);
    new ResizeObserver(() => followTranscript()).observe(one("main"));
    addEventListener("resize", () => followTranscript());
    addEventListener("scroll", noteScrolling);
    addEventListener("scroll", afterPause(rememberPlace));
  }
  prepareNewParts();
  all("[data-guard]").forEach(lock);
  offerNotifications();
  const notice = sessionStorage.getItem("notice");
  sessionStorage.removeItem("notice");
  if (notice) showNotice(notice);
  otherTabs.onmessage = (event) => document.hidden && showStatus(event.data);
  document.addEventListener("visibilitychange", startFollowing);
  addEventListener("online", startFollowing);
  addEventListener("pagehide", () => following.abort());
  addEventListener("pageshow", (event) => event.persisted && startFollowing());
  startFollowing();
}

const signIn = /** @type {?HTMLFormElement} */ (one("[data-at-once]"));
if (signIn) {
  history.replaceState(null, "", location.pathname);
  signIn.requestSubmit();
}
if (document.body.matches("[data-live]")) startPage();
