// Keeps a page of the console live, and sends its forms. All HTML comes from the console's own templates; the
// attributes that this script acts on are listed in `html.rs`.

import { listUnsentComments, openComment } from "./comments.js";
import { all, hit, one, wordTime } from "./dom.js";
import { saveDraft } from "./drafts.js";
import { applyFilter, applyFilterSoon, confirmFirst, dialog, send } from "./forms.js";
import { lock, stopLockedTap } from "./lock.js";
import { prepareNewParts } from "./page.js";
import { startScrolling } from "./scrolling.js";
import { offerNotifications, showNotice } from "./status.js";
import { stayLive } from "./stream.js";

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

addEventListener("click", stopLockedTap, { capture: true });

addEventListener("click", (event) => {
  // A finger needs the whole line, and a mouse needs it for selecting text.
  const line = hit(event, matchMedia("(hover: hover)").matches ? "button.number" : ".chunk > .line")?.closest(".line");
  const discarded = hit(event, "[data-discard]")?.closest("form");
  if (line instanceof HTMLElement) openComment(line);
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

function startPage() {
  navigator.serviceWorker?.register("/worker.js").catch(() => {});
  for (const time of all("time")) wordTime(time);
  setInterval(() => all("time").forEach(wordTime), 30_000);
  if (one("#unsent")) listUnsentComments();
  if (one("#composer, #files")) startScrolling();
  prepareNewParts();
  all("[data-guard]").forEach(lock);
  offerNotifications();
  const notice = sessionStorage.getItem("notice");
  sessionStorage.removeItem("notice");
  if (notice) showNotice(notice);
  stayLive();
}

const signIn = /** @type {?HTMLFormElement} */ (one("[data-at-once]"));
if (signIn) {
  history.replaceState(null, "", location.pathname);
  signIn.requestSubmit();
}
if (document.body.matches("[data-live]")) startPage();
