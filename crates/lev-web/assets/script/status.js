// Shows the title, the count, the banner, notices and notifications.

import { one } from "./dom.js";
import { changePage } from "./page.js";

/**
 * @typedef {{url: string, title: string, text: string}} Announcement
 * @typedef {{daemon: string, count: number, items: Announcement[]}} Status
 */

let title = document.body.dataset.title ?? "";
let count = Number(one("#count")?.textContent);
/** @param {string} newTitle */
export function showTitle(newTitle) {
  title = newTitle;
  document.title = `${count ? `(${count}) ` : ""}${title} · lev`;
}

/** @param {Status} status */
export function showStatus(status) {
  count = status.count;
  Object.assign(one("#count"), { textContent: count, hidden: count === 0 });
  navigator.setAppBadge?.(count).catch(() => {});
  showTitle(title);
  showBanner(status.daemon === "gone" ? "The daemon is not running. This page catches up when it is back." : "");
}

/** @param {string} text */
export function showBanner(text) {
  if (one("#banner").textContent !== text) changePage(() => (one("#banner").textContent = text));
}

let toastTimer = 0;

/** @param {string} text */
export function showNotice(text) {
  one("#toast").textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => one("#toast").replaceChildren(), 3000 + 50 * text.length);
}

/**
 * Raises a notification for each new item, once for all tabs, and takes back those of items that have gone.
 * @param {Announcement[]} items
 */
export async function announce(items) {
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

export function offerNotifications() {
  one("#notify")?.toggleAttribute("hidden", globalThis.Notification?.permission !== "default");
}
