// Keeps a tap from landing on a button that has only just come under the finger.

import { all, hit } from "./dom.js";

const LOCK_MS = 750;

/** @type {WeakMap<Element, number>} */
const lockTimers = new WeakMap();

/** @param {HTMLElement} guarded */
export function lock(guarded) {
  /** @type {(state: ?string) => void} */
  const setState = (state) =>
    all("button:not([data-close]), .button", guarded).forEach((button) => (button.ariaDisabled = state));
  clearTimeout(lockTimers.get(guarded));
  setState("true");
  lockTimers.set(
    guarded,
    setTimeout(() => setState(null), LOCK_MS),
  );
}

/**
 * A tap on a locked button does nothing but lock it anew, so a burst of taps answers only one request.
 * @param {MouseEvent} event
 */
export function stopLockedTap(event) {
  const guarded = hit(event, "[aria-disabled]")?.closest("[data-guard]");
  if (!(guarded instanceof HTMLElement)) return;
  event.preventDefault();
  event.stopPropagation();
  lock(guarded);
}
