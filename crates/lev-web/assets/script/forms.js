// Sends forms, and acts on what the console answers.

import { afterPause, copyOf, one, parse, remark } from "./dom.js";
import { clear, fieldsOf } from "./drafts.js";
import { changePage } from "./page.js";
import { goToEnd } from "./scrolling.js";
import { showNotice } from "./status.js";
import { startFollowing } from "./stream.js";

/** @typedef {{error?: string, notice?: string, go_to?: string, dialog?: string, key?: string}} Outcome */

const UNREACHABLE = "The console cannot be reached. What you typed is kept; send it again when it is back.";

/**
 * Posts a form's fields. Until the console has answered, the same fields go with the same idempotency key.
 * @param {string} address
 * @param {URLSearchParams} fields
 * @returns {Promise<Outcome>}
 */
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

/**
 * @param {HTMLFormElement} form
 * @param {?HTMLElement} button
 */
export async function send(form, button) {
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
    const alert = remark("error", outcome.error);
    alert.role = "alert";
    if (form.isConnected) changePage(() => form.append(alert));
    else showNotice(outcome.error);
    return;
  }
  if (form.matches(".comment")) form.replaceWith(remark("comment sent", fields.get("text") ?? ""));
  clear(form, fields.get("text") ?? "");
  menu?.removeAttribute("open");
  if (form.matches("#composer")) goToEnd();
  act(outcome);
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

export const dialog = /** @type {HTMLDialogElement} */ (one("#dialog"));

/** @param {DocumentFragment} content */
function showDialog(content) {
  changePage(() => {
    dialog.replaceChildren(content);
    dialog.showModal();
  });
}

/**
 * @param {HTMLFormElement} form
 * @param {HTMLElement} button
 */
export function confirmFirst(form, button) {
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

export const applyFilterSoon = afterPause(applyFilter);

export function applyFilter() {
  const filled = fieldsOf(/** @type {HTMLFormElement} */ (one("[data-filter]"))).filter((field) => field.value);
  history.replaceState(null, "", `?${new URLSearchParams(filled.map((field) => [field.name, field.value]))}`);
  startFollowing();
}
