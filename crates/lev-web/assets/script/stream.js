// Follows a page's stream of changes.

import { parse, RETRY_MS } from "./dom.js";
import { changePage, morph } from "./page.js";
import { announce, showBanner, showStatus, showTitle } from "./status.js";

/**
 * @typedef {{id: string, parent: ?string, kept_start: number, text: string, kept_end: number}} Patch
 * @typedef {{title: string, patches: Patch[], cursor: ?number}} PageChange
 */

/** The console sends a status every 15 seconds. */
const SILENCE_MS = 40_000;

let cursor = document.body.dataset.cursor ?? null;
let following = new AbortController();
const otherTabs = new BroadcastChannel("status");

/**
 * Reads a stream until `signal` ends it, and comes back whenever it breaks.
 * @param {() => string} address
 * @param {AbortSignal} signal
 * @param {(change: PageChange, html: Map<string, string>) => void} [onPage]
 */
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
export function startFollowing() {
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

/**
 * @param {PageChange} change
 * @param {Map<string, string>} lastHtml
 */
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
  showTitle(change.title);
}

export function stayLive() {
  otherTabs.onmessage = (event) => document.hidden && showStatus(event.data);
  document.addEventListener("visibilitychange", startFollowing);
  addEventListener("online", startFollowing);
  addEventListener("pagehide", () => following.abort());
  addEventListener("pageshow", (event) => event.persisted && startFollowing());
  startFollowing();
}
