// Opens the forms for comments on the lines of a diff.

import { all, copyOf, one, remark } from "./dom.js";
import { changePage } from "./page.js";

/** @param {Record<string, string>} place The line that it is about, as the values of its hidden fields. */
function commentForm(place) {
  const form = /** @type {HTMLFormElement} */ (copyOf("#comment").firstElementChild);
  for (const [name, value] of Object.entries(place)) one(`[name=${name}]`, form).setAttribute("value", value);
  form.dataset.draft = location.pathname + JSON.stringify(place);
  return form;
}

/** @param {HTMLElement} line */
export function openComment(line) {
  if (!line.nextElementSibling?.matches("form")) {
    const form = commentForm({
      path: line.closest(".diff")?.getAttribute("data-path") ?? "",
      turn: new URLSearchParams(location.search).get("turn") ?? "",
      line: one(".number", line).textContent,
      code: one("code", line).textContent,
      is_removed: String(line.matches(".removed")),
    });
    all("#unsent form")
      .find((listed) => listed.dataset.draft === form.dataset.draft)
      ?.remove();
    changePage(() => line.after(form));
  }
  line.nextElementSibling?.querySelector("textarea")?.focus();
}

/** Comments from an earlier visit are listed with the code that they were about, because that may have moved. */
export function listUnsentComments() {
  const prefix = `draft:${location.pathname}`;
  for (const name of Object.keys(localStorage).filter((name) => name.startsWith(`${prefix}{`))) {
    const place = JSON.parse(name.slice(prefix.length));
    const form = commentForm(place);
    form.prepend(remark("quiet", `Not sent yet: on ${place.path}, line ${place.line}`), remark("document", place.code));
    one("#unsent").append(form);
  }
}
