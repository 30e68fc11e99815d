"""Every page: that it fits, that axe passes it, and that foreign text in it stays text."""

import sqlite3
from contextlib import closing

from console import TOOLS, button, call, inspect
from playwright.sync_api import expect

from sandbox import until

PRICES = '''"""Prices, in cents."""


def with_discount(price: int, percent: int) -> int:
    return price - price * percent // 10


def total(prices: list[int]) -> int:
    return sum(prices)
'''
EDIT = call("edit_file", path="prices.py", old_str="percent // 10", new_str="percent // 100")
TEST = "from prices import with_discount\n\nassert with_discount(2000, 15) == 1700\n"
REPORT = """## The discount is right now

`with_discount` divided by **10**, so 15% took off more than the price.

```python
def with_discount(price: int, percent: int) -> int:
    return price - price * percent // 100  # cents
```

| Price | Before | Now |
|---|--:|--:|
| 2000 | -1000 | 1700 |
"""


def plan(*statuses):
    steps = ["Find the fault", "Fix it", "Add a test"]
    return call("update_plan", steps=[{"content": c, "status": s} for c, s in zip(steps, statuses, strict=True)])


def test_every_page_fits_and_is_accessible(page, console, size):
    def look(name, address=None):
        if address:
            page.goto(address)
        expect(page.locator(".loading:visible")).to_have_count(0)
        inspect(page, TOOLS / "screenshots" / f"{size}-{name}")

    for name, address in {"inbox": "/", "runs": "/runs", "schedules": "/schedules", "usage": "/usage"}.items():
        look(f"empty-{name}", address)

    console.commit({"prices.py": PRICES})
    done = console.run(
        "Fix the discount, which makes prices negative",
        ["I will read the code first.", plan("in_progress", "pending", "pending"), call("read_file", path="prices.py")],
        [EDIT, call("write_file", path="test_prices.py", content=TEST)],
        [call("shell", command="python3 -B test_prices.py && echo passed"), plan(*["completed"] * 3)],
        [REPORT],
        flags=("--yolo", "--worktree"),
        status="complete",
    )
    console.model.script([call("write_file", path="NOTES.md", content="Prices are in cents.\n")], ["I have added it."])
    console.box.lev("msg", done, "Note the unit somewhere.")
    console.await_status(done, "complete")
    asking = console.run(
        "Round discounts to the cent", [plan("completed", "in_progress", "pending"), "The divisor is wrong.", EDIT]
    )
    console.run("Release version 2.4", [call("shell", command="git tag v2.4 &&\ngit push origin v2.4")])
    choice = call("ask_user_choice", prompt="Which database is this for?", options=["PostgreSQL", "SQLite"])
    console.run("Write the migration for coupons", [choice], flags=("-m", "local/small"))
    console.run("Tidy the imports", [call("list_dir")], flags=("--max-tokens", "100"), status="paused")
    console.run("Update the dependencies", status="error")
    console.box.lev("schedule", "add", "nightly", "--cron", "0 3 * * *", "--", "-t", "Run the tests", "--max-cost", "2")
    # As if the runs had been spread over three weeks.
    with closing(sqlite3.connect(console.box.home / ".lev/world.db", timeout=30)) as journal, journal:
        journal.execute("UPDATE spending SET day = date(day, -(prompt % 20) || ' days')")

    look("inbox", "/")
    look("request", f"/requests/{console.request_of(asking)}")
    look("runs", "/runs")
    look("search", "/runs?q=divided")
    look("waiting-run", f"/runs/{asking}")
    look("run", f"/runs/{done}")
    expect(page.locator(".prose .keyword").first).to_have_text("def")
    page.locator("summary", has_text="edit_file").click()
    page.locator("summary", has_text="shell").click()
    look("calls")
    page.get_by_text("Actions").click()
    look("actions")
    look("details", f"/runs/{done}/details")
    look("changes", f"/runs/{done}/changes")
    button(page, "Comment on line 5").click()
    look("comment")
    button(page, "Land").click()
    expect(page.get_by_role("dialog")).to_be_visible()
    look("land")
    look("new", "/new")
    look("schedules", "/schedules")
    look("usage", "/usage")
    look("devices", "/devices")
    look("missing", "/runs/none")
    look("sign-in", "/sign-in")


HOSTILE = "\"'></textarea></title><img src=x onerror=alert(1)><script>alert(2)</script><b id=made>&amp;"
MARKDOWN = f"""{HOSTILE}

![picture](http://127.0.0.1:9/seen.png) [link](javascript:alert(3)) <iframe src="/devices"></iframe> \u202eright

```html
{HOSTILE}
```
"""


def test_hostile_text_stays_text_in_every_field(page, console):
    def look(address, times):
        page.goto(address)
        expect(page.locator("main")).to_contain_text("onerror=alert(1)>")
        for _ in range(2):
            page.locator("details:not(.menu)").evaluate_all("folds => folds.forEach(fold => fold.open = true)")
            until(
                "all parts", lambda: page.locator(".loading").evaluate_all("all => (all[0]?.scrollIntoView(), !all[0])")
            )
        assert page.locator("main").text_content().count("<img src=x onerror=alert(1)>") >= times, address
        expect(page.locator("#made, main img, main script, iframe, [onerror], [href^=javascript]")).to_have_count(0)
        assert "\u202e" not in page.content()
        assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"], address

    name = HOSTILE.replace("/", "")
    console.box.project = console.box.project / name
    console.box.project.mkdir()
    console.commit({"first": "x\n"})
    done = console.run(
        HOSTILE,
        [MARKDOWN, call("update_plan", steps=[{"content": HOSTILE, "status": "pending"}]), call(HOSTILE, x=HOSTILE)],
        [call("write_file", path=f"{name}.html", content=HOSTILE), call("read_file", path=f"{name}.html")],
        [call("shell", command=f"cat <<'END'\n{HOSTILE}\nEND")],
        [MARKDOWN],
        flags=("--yolo", "--worktree", "--until", f"true # {HOSTILE}"),
        status="complete",
    )
    requests = [
        call("shell", command=f"touch a\u202e; {HOSTILE}"),
        call("write_file", path=name, content=HOSTILE),
        call("ask_user_choice", prompt=HOSTILE, options=[HOSTILE, "b"]),
        call("edit_document", prompt=HOSTILE, content=HOSTILE),
        call("present_for_review", title=HOSTILE, markdown=MARKDOWN),
    ]
    console.give_tools(*(request.tool for request in requests))
    waiting = [console.run(HOSTILE, [request]) for request in requests]
    console.box.lev("schedule", "add", "job", "--cron", "0 3 * * *", "--", "-t", HOSTILE, "--max-cost", "1")

    look("/", 18)
    expect(page.get_by_label("The text")).to_have_value(HOSTILE)
    expect(page.locator(".exact").first).to_contain_text("touch a\\u{202e};")
    look(f"/requests/{console.request_of(waiting[0])}", 2)
    look("/runs", 7)
    look("/runs?q=" + HOSTILE.replace("&", "%26"), 2)
    look(f"/runs/{done}", 12)
    look(f"/runs/{done}/details", 4)
    look(f"/runs/{done}/changes", 4)
    button(page, "Comment on line 1").click()
    page.get_by_label("Your comment").fill(HOSTILE)
    console.model.script(["Noted."])
    button(page, "Send to the agent").click()
    expect(page.locator(".sent")).to_have_text(HOSTILE)
    console.await_status(done, "complete")
    button(page, "Land").click()
    expect(page.get_by_role("dialog")).to_contain_text(name)
    expect(page.locator("#made")).to_have_count(0)
    for address in ("/new", "/schedules", "/usage"):
        look(address, 1)

    # And when it comes over the stream.
    page.goto(f"/runs/{done}")
    console.model.script([f"Live {MARKDOWN}"])
    page.get_by_label("Message", exact=True).fill(HOSTILE)
    button(page, "Send").click()
    expect(page.locator(".reply").last).to_contain_text("Live")
    expect(page.locator(".message").last).to_contain_text(HOSTILE)
    expect(page.locator("#made, main img, iframe")).to_have_count(0)
