// Opens the page of a notification, and says so when the console cannot be reached. It stores nothing of the runs.

const worker = /** @type {ServiceWorkerGlobalScope} */ (/** @type {unknown} */ (self));
const OFFLINE_PAGE = "/offline.html";
const OFFLINE_STYLE = "/console.css?offline";

worker.addEventListener("install", (event) => {
  worker.skipWaiting();
  event.waitUntil(caches.open("offline").then((cache) => cache.addAll([OFFLINE_PAGE, OFFLINE_STYLE])));
});

worker.addEventListener("fetch", (event) => {
  const { mode, method, url } = event.request;
  if (url.endsWith(OFFLINE_STYLE)) event.respondWith(stored(OFFLINE_STYLE));
  if (mode === "navigate" && method === "GET") {
    event.respondWith(fetch(url, { headers: { accept: "text/html" } }).catch(() => stored(OFFLINE_PAGE)));
  }
});

worker.addEventListener("notificationclick", (event) => {
  event.notification.close();
  event.waitUntil(worker.clients.openWindow(event.notification.tag));
});

/** @param {string} address */
async function stored(address) {
  return (await caches.match(address)) ?? Response.error();
}
