// Small helpers for finding and making elements.

export const RETRY_MS = 1000;
/** @type {(selector: string, root?: ParentNode) => HTMLElement[]} */
export const all = (selector, root = document) => [
  .../** @type {NodeListOf<HTMLElement>} */ (root.querySelectorAll(selector)),
];
/** @type {(selector: string, root?: ParentNode) => HTMLElement} */
export const one = (selector, root = document) => /** @type {HTMLElement} */ (root.querySelector(selector));
/** @type {(event: Event, selector: string) => ?HTMLElement} */
export const hit = (event, selector) => (event.target instanceof Element ? event.target.closest(selector) : null);
/** @type {(id: string) => DocumentFragment} */
export const copyOf = (id) => document.importNode(/** @type {HTMLTemplateElement} */ (one(id)).content, true);

/** @param {string} html */
export function parse(html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  for (const time of all("time", template.content)) wordTime(time);
  return template.content;
}

/**
 * A paragraph of the script's own, which a new rendering leaves where it is.
 * @param {string} className
 * @param {string} text
 */
export function remark(className, text) {
  const paragraph = Object.assign(document.createElement("p"), { className, textContent: text, tabIndex: -1 });
  paragraph.dataset.extra = "";
  return paragraph;
}

/** @param {HTMLElement} time */
export function wordTime(time) {
  const date = new Date(time.getAttribute("datetime") ?? "");
  const minutes = Math.round((date.getTime() - Date.now()) / 60_000);
  const relative = new Intl.RelativeTimeFormat("en", { style: "short" });
  time.title = date.toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
  if (minutes === 0) time.textContent = "just now";
  else if (Math.abs(minutes) < 90) time.textContent = relative.format(minutes, "minute");
  else if (Math.abs(minutes) < 24 * 60) time.textContent = relative.format(Math.round(minutes / 60), "hour");
  else time.textContent = time.title;
}

/**
 * Gives a function that does `work` once it has not been called for a moment.
 * @param {() => void} work
 */
export function afterPause(work) {
  let timer = 0;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(work, 200);
  };
}
