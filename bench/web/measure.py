"""Measures the web console in Chromium: serving a page, scrolling it, and showing text."""

import asyncio
import json
import shutil
import statistics
import sys
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from pathlib import Path

from host import Control, Host
from model import Json, calls
from playwright.sync_api import Page, sync_playwright

Figures = dict[str, float]
DONE = {"content": "Done."}

# Scrolls by 100 pixels a frame until the page ends, and gives the time of each frame.
SCROLL = """async (direction) => {
  const frames = [];
  let last = await new Promise(requestAnimationFrame);
  for (let place = NaN; place !== scrollY || document.querySelector(".earlier"); ) {
    place = scrollY;
    scrollBy(0, 100 * direction);
    const now = await new Promise(requestAnimationFrame);
    frames.push(now - last);
    last = now;
  }
  return frames;
}"""
# The model writes the time of day. This notes how old each such word is at the first frame that has it.
WATCH = """() => {
  window.delays = [];
  const note = () => {
    const words = document.querySelector(".reply:last-child")?.textContent.match(/@\\d+;/g) ?? [];
    for (const word of words.slice(delays.length)) delays.push(Date.now() - parseInt(word.slice(1)));
    requestAnimationFrame(note);
  };
  note();
}"""


@contextmanager
def console(host: Host) -> Iterator[Page]:
    server = host.launch("web", "--port", "0")
    assert server.stdout
    url = server.stdout.readline().split()[-1].decode()
    try:
        with sync_playwright() as driver:
            flags = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
            page = driver.chromium.launch(executable_path=shutil.which("chromium"), args=flags).new_page(base_url=url)
            page.goto(server.stdout.readline().decode())
            page.wait_for_selector(".card, .empty", timeout=120_000)
            yield page
    finally:
        server.kill()
        server.communicate()


def served_ms(page: Page, address: str) -> float:
    """From the request to the last byte, as the browser times it."""
    response = page.goto(address)
    if not response or not response.ok:
        raise SystemExit(f"{address} was not served")
    response.finished()
    return float(
        page.evaluate("performance.getEntriesByType('navigation').map(n => n.responseEnd - n.requestStart)[0]")
    )


def median_ms(page: Page, address: str) -> float:
    return statistics.median(served_ms(page, address) for _ in range(15))


def frames(page: Page, direction: int) -> Figures:
    took = page.evaluate(SCROLL, direction)
    return {"frame p50, ms": statistics.median(took), "frame p99, ms": statistics.quantiles(took, n=100)[98]}


def many_runs(lev: Path, status: str) -> Figures:
    async def script(_: int) -> AsyncIterator[Json]:
        yield DONE if status == "complete" else calls(0, "write_file", {"path": "result", "content": "x"})

    with Host(lev, script) as host:
        host.start()
        host.await_status(host.spawn(10_000, yolo=False), status)
        with console(host) as page:
            addresses = ["/", "/usage", "/runs?q=work", "/runs"] if status == "complete" else ["/", "/runs"]
            return {f"{address}, ms": median_ms(page, address) for address in addresses} | frames(page, 1)


def long_run(lev: Path) -> Figures:
    async def script(step: int) -> AsyncIterator[Json]:
        if step < 2000:
            yield {"content": f"Step {step} reads the **document** again."}
            yield calls(step, "read_file", {"path": "document"})
            return
        for _ in range(500):
            yield {"content": f"@{time.time() * 1000:.0f}; "}
            await asyncio.sleep(0.01)

    with Host(lev, script, window_items=40) as host:
        host.start()
        [run] = host.spawn(1, yolo=True)
        host.await_status([run], "complete")
        with console(host) as page:
            began = time.monotonic()
            figures = {"first page, ms": served_ms(page, f"/runs/{run}")}
            page.wait_for_selector(".ending")
            figures["first transcript, ms"] = (time.monotonic() - began) * 1000
            figures["page, ms"] = median_ms(page, f"/runs/{run}")

            page.evaluate(WATCH)
            Control(host.home).ask(op="message", run=run, text="Again.")
            page.locator(".ending").nth(1).wait_for()
            cuts = statistics.quantiles(page.evaluate("delays"), n=100)
            figures |= {"text p50, ms": cuts[49], "text p99, ms": cuts[98]}

            page.reload()
            figures |= frames(page, -1)
            if page.locator(".call").count() != 2000:
                raise SystemExit("the page did not scroll through every step")
            return figures


def main() -> None:
    lev = Path(sys.argv[1])
    cases = {
        "10,000 ended": many_runs(lev, "complete"),
        "10,000 asking": many_runs(lev, "waiting_input"),
        "2,000 steps": long_run(lev),
    }
    print(json.dumps({f"{case}: {label}": value for case, found in cases.items() for label, value in found.items()}))


if __name__ == "__main__":
    main()
