// Follows the end of a transcript, and keeps the reader's place.

import { afterPause, all, hit, one } from "./dom.js";

/** Whether the page stays at the end of its transcript. Scrolling up stops that, until the end is reached again. */
let isFollowing = Boolean(one("#composer"));
let lastScrollY = 0;

export function noteScrolling() {
  const isAtEnd = document.documentElement.scrollHeight - scrollY - innerHeight < 4;
  if (scrollY !== lastScrollY && (isAtEnd || scrollY < lastScrollY)) isFollowing = isAtEnd && Boolean(one("#composer"));
  lastScrollY = scrollY;
  one("#to-end")?.toggleAttribute("hidden", isFollowing || isAtEnd);
}

/**
 * It stops at the top of a new request, so that no one is offered its buttons without its start.
 * @param {HTMLElement} [newCard]
 */
export function followTranscript(newCard) {
  if (isFollowing) scrollTo(0, document.documentElement.scrollHeight);
  lastScrollY = scrollY;
  if (
    isFollowing &&
    newCard &&
    newCard.getBoundingClientRect().top < one("#run-header").getBoundingClientRect().bottom
  ) {
    newCard.scrollIntoView();
  }
  noteScrolling();
}

export function goToEnd() {
  isFollowing = true;
  followTranscript(one("#cards > .card") ?? undefined);
}

/**
 * Where the reader was before a reload or a step back. It is gone to once that part of the page is there.
 * @type {?{id: string, top: number}}
 */
let wantedPlace = history.state ?? (location.hash ? { id: location.hash.slice(1), top: innerHeight / 4 } : null);

function rememberPlace() {
  const part = all(".entry, .file").find((element) => element.getBoundingClientRect().bottom > innerHeight / 4);
  history.replaceState(part && !isFollowing ? { id: part.id, top: part.getBoundingClientRect().top } : null, "");
}

export function returnToPlace() {
  const part = wantedPlace && document.getElementById(wantedPlace.id);
  if (!wantedPlace || !part) return;
  isFollowing = false;
  scrollBy(0, part.getBoundingClientRect().top - wantedPlace.top);
  wantedPlace = null;
}

export function startScrolling() {
  history.scrollRestoration = "manual";
  returnToPlace();
  followTranscript(one("#cards > .card") ?? undefined);
  new ResizeObserver(() => followTranscript()).observe(one("main"));
  addEventListener("resize", () => followTranscript());
  addEventListener("scroll", noteScrolling);
  addEventListener("scroll", afterPause(rememberPlace));
  addEventListener("click", (event) => {
    if (hit(event, ".entry summary")) isFollowing = false;
    if (hit(event, "#to-end")) goToEnd();
  });
}
