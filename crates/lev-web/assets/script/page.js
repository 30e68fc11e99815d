// Merges new HTML into the page, and fetches the parts that come into view.

import { all, one, parse, remark, RETRY_MS } from "./dom.js";
import { restoreDraft } from "./drafts.js";
import { lock } from "./lock.js";
import { followTranscript, noteScrolling, returnToPlace } from "./scrolling.js";

const GAP_MS = 2000;
/** Attributes that belong to the reader or to this script. */
const KEPT_ATTRIBUTES = ["open", "aria-disabled", "aria-busy", "data-answered"];

/**
 * Makes `old` like `fresh`, and keeps its focus, its folds and what is typed in it.
 * @param {Element} old
 * @param {Element} fresh
 */
export function morph(old, fresh) {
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
  if (old instanceof HTMLTemplateElement || old instanceof HTMLTextAreaElement || (hadSource && source !== null))
    return;
  const chosen = old instanceof HTMLSelectElement ? old.value : "";
  morphChildren(old, fresh);
  if (old instanceof HTMLSelectElement) old.value = chosen;
}

/**
 * @param {Element} parent
 * @param {Element} fresh
 */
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

/**
 * A card that was settled elsewhere leaves a gap for a moment, to take a tap that was on its way.
 * @param {ChildNode} node
 */
function remove(node) {
  if (node.contains(document.activeElement)) one("main").focus({ preventScroll: true });
  if (!(node instanceof HTMLElement && node.matches("#cards > :not([data-answered])"))) return node.remove();
  const areas = /** @type {HTMLTextAreaElement[]} */ (all("textarea", node));
  const typed = areas
    .filter((area) => area.value !== area.defaultValue)
    .map((area) => area.value)
    .join("\n");
  const gap = remark("settled", typed ? `Settled elsewhere. You had written:\n\n${typed}` : "Settled elsewhere");
  gap.style.minHeight = `${node.offsetHeight}px`;
  localStorage.removeItem(`draft:${node.id}`);
  node.replaceWith(gap);
  if (!typed) setTimeout(() => changePage(() => gap.remove()), GAP_MS);
}

/**
 * Makes a change, follows the end of a transcript, and locks what has moved under the reader's finger.
 * @param {() => void} change
 */
export function changePage(change) {
  /** @type {(element: Element) => number} */
  const placeOf = (element) => (element.querySelector(".buttons, .options") ?? element).getBoundingClientRect().top;
  noteScrolling();
  const before = new Map(all("[data-guard]").map((element) => [element, placeOf(element)]));
  change();
  prepareNewParts();
  followTranscript(all("#cards > .card").find((card) => !before.has(card)));
  const hasMoved = (/** @type {HTMLElement} */ element) =>
    Math.abs(placeOf(element) - (before.get(element) ?? Infinity)) > 4;
  for (const element of all("[data-guard]").filter(hasMoved)) lock(element);
}

/** @type {WeakSet<Element>} */
const seen = new WeakSet();
const nearby = new IntersectionObserver(
  (entries) => entries.filter((entry) => entry.isIntersecting).forEach((entry) => load(entry.target)),
  { rootMargin: "1200px" },
);

export function prepareNewParts() {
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

/**
 * What grows above the reader does not move what they read.
 * @param {Element} element
 * @param {Node} content
 */
function fill(element, content) {
  const isAbove = element.matches(".earlier") || element.getBoundingClientRect().bottom < 0;
  const next = element.nextElementSibling ?? element.closest(".entry, .file")?.nextElementSibling;
  const top = next?.getBoundingClientRect().top ?? 0;
  if (element.hasAttribute("data-replace")) element.replaceWith(content);
  else element.replaceChildren(content);
  if (isAbove && next) scrollBy(0, next.getBoundingClientRect().top - top);
  if (element.id === "files") returnToPlace();
}
