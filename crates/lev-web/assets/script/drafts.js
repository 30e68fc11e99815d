// Keeps what is typed in a form until it has been sent.

import { all } from "./dom.js";

/** @typedef {HTMLInputElement | HTMLTextAreaElement | HTMLSelectElement} Field */

/** @type {(form: HTMLFormElement) => Field[]} */
export const fieldsOf = (form) => /** @type {Field[]} */ (all("textarea, select, input:not([type=hidden])", form));
/** @type {(field: Field) => string} */
const valueOf = (field) =>
  field.type === "checkbox" ? String(/** @type {HTMLInputElement} */ (field).checked) : field.value;

/** @param {HTMLFormElement} form */
export function saveDraft(form) {
  const draft = Object.fromEntries(fieldsOf(form).map((field) => [field.name, valueOf(field)]));
  localStorage.setItem(`draft:${form.dataset.draft}`, JSON.stringify(draft));
}

/** @param {HTMLFormElement} form */
export function restoreDraft(form) {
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

/**
 * Empties a form that has been sent. What was typed after a message, while that was on its way, stays.
 * @param {HTMLFormElement} form
 * @param {string} sent
 */
export function clear(form, sent) {
  const message = form.matches("#composer") ? form.querySelector("textarea") : null;
  const rest = message?.value.startsWith(sent) ? message.value.slice(sent.length) : message?.value;
  form.reset();
  localStorage.removeItem(`draft:${form.dataset.draft}`);
  if (message && rest) {
    message.value = rest;
    saveDraft(form);
  }
}
