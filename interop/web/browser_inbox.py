"""Answering requests."""

import pytest
from console import button, call
from playwright.sync_api import expect

from sandbox import until

on_a_phone = pytest.mark.parametrize("size", ["phone"])
on_a_desktop = pytest.mark.parametrize("size", ["desktop"])
DONE = ["Done."]


def touch(name):
    return [call("shell", command=f"touch {name}")]


def answers(console):
    return [event["settlement"]["answer"] for event in console.events("interaction_settled")]


def middle_of(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def test_a_request_shows_at_once_and_runs_only_when_approved(page, console):
    expect(page.get_by_text("Nothing needs you")).to_be_visible()
    run = console.run("Make a file", touch("made"), DONE)
    expect(page.locator(".exact")).to_have_text("touch made")
    expect(page).to_have_title("(1) Inbox · lev")
    assert not (console.box.project / "made").exists()

    button(page, "Approve").click()
    console.await_status(run, "complete")
    assert (console.box.project / "made").exists()
    expect(page).to_have_title("Inbox · lev")
    expect(page.get_by_text("Nothing needs you")).to_be_visible()
    assert console.events("interaction_settled")[0]["settlement"]["by"].startswith("web (Chrome")


@on_a_desktop
def test_each_answer_of_lev_respond_can_be_given(page, console):
    steps = [
        touch("a"),
        [call("shell", command="mkdir b")],
        [call("shell", command="cp a c")],
        [call("shell", command="rm a")],
        [call("shell", command="rm c")],
        [call("ask_user_text", prompt="Which name?")],
        [call("ask_user_choice", prompt="Which one?", options=["red", "green"])],
        [call("ask_user_confirm", prompt="Sure?")],
        [call("edit_document", content="\nfirst\r\nsecond\r\n")],
    ]
    console.give_tools(*{step[0].tool for step in steps})
    run = console.run("Ask", *steps, DONE)

    def card(text):
        return page.locator(".card", has_text=text)

    for command, scope in {
        "touch a": "For this stage",
        "mkdir b": "For this run",
        "cp a c": "Always, in this project",
    }.items():
        card(command).get_by_text("do not ask again").click()
        button(card(command), scope).click()
    button(card("rm a"), "Deny").click()
    card("rm c").get_by_text("Refuse, and say why").click()
    button(page, "Refuse and send").click()
    expect(page.get_by_role("alert")).to_have_text("Write a reason first.")
    page.get_by_label("For the agent").fill("Keep it.")
    page.keyboard.press("Control+Enter")
    card("Which name?").get_by_label("Your answer").fill("Zoë")
    button(page, "Send").click()
    button(page, "green").click()
    button(page, "Yes").click()
    expect(page.get_by_label("The text")).to_have_value("\nfirst\nsecond\n")
    page.get_by_label("The text").fill("first\nthird\n")
    button(page, "Send").click()

    console.await_status(run, "complete")
    given = [[value for value in answer.values() if value not in (None, "once")] for answer in answers(console)]
    assert given == [
        ["approve", "stage"],
        ["approve", "run"],
        ["approve", "always"],
        ["deny"],
        ["deny", "Keep it."],
        ["text", "Zoë"],
        ["choice", 1],
        ["approve"],
        ["text", "first\r\nthird\r\n"],
    ]


@on_a_phone
def test_a_budget_is_raised_and_a_project_is_trusted(page, console):
    run = console.run("Look", [call("list_dir")], DONE, flags=("--max-tokens", "100"), status="paused")
    page.get_by_label("Tokens").fill("many")
    button(page, "Raise and resume").click()
    expect(page.get_by_role("alert")).to_contain_text("`many` is not a number of tokens")
    page.get_by_label("Tokens").fill("900000")
    button(page, "Raise and resume").click()
    console.await_status(run, "complete")

    (console.box.project / ".lev").mkdir()
    (console.box.project / ".lev/config.toml").write_text('[permissions]\nallow = ["shell(touch *)"]\n')
    console.model.script(touch("trusted"), DONE)
    page.goto("/new")
    page.get_by_label("Task").fill("Touch")
    button(page, "Start").click()
    expect(page.locator(".card")).to_contain_text("touch *")
    button(page, "Trust it").click()
    until("the command to run unasked", (console.box.project / "trusted").exists)


@on_a_phone
def test_a_tap_for_a_request_that_was_settled_elsewhere_answers_no_other(page, console):
    first = console.run("One", touch("a"))
    second = console.run("Two", touch("b"))
    approve = button(page, "Approve")
    expect(approve).to_have_count(2)
    expect(approve.last).to_be_enabled()
    place = middle_of(approve.first)

    console.model.script(DONE)
    console.box.lev("respond", console.request_of(first), "--deny")
    expect(approve).to_have_count(1)
    # Taps go on, from the gap that it leaves until well after the next has taken its place.
    until("the next to move up", lambda: page.touchscreen.tap(*place) or middle_of(approve) == place)
    for _ in range(20):
        page.touchscreen.tap(*place)
    assert [answer["type"] for answer in answers(console)] == ["deny"]

    console.model.script(DONE)
    approve.tap()
    console.await_status(second, "complete")


def test_a_burst_of_clicks_answers_one_request(page, console):
    console.run("Twice", touch("a"), touch("b"))
    expect(button(page, "Approve")).to_be_enabled()
    place = middle_of(button(page, "Approve"))
    until("the next request", lambda: page.mouse.click(*place) or page.get_by_text("touch b").is_visible())
    for _ in range(20):
        page.mouse.click(*place)
    assert len(answers(console)) == 1
    assert not (console.box.project / "b").exists()


@on_a_desktop
def test_the_keyboard_answers_and_does_not_run_on_to_the_next(page, console):
    first = console.run("One", touch("a"))
    console.run("Two", touch("b"))
    expect(button(page, "Approve").nth(1)).to_be_enabled()
    for _ in range(15):
        if page.evaluate("document.activeElement.textContent") != "Approve":
            page.keyboard.press("Tab")
    console.model.script(DONE)
    page.keyboard.press("Enter")
    console.await_status(first, "complete")
    expect(button(page, "Approve")).to_have_count(1)
    expect(button(page, "Approve")).to_be_enabled()
    page.keyboard.press("Enter")
    expect(page.locator("main")).to_be_focused()
    assert len(answers(console)) == 1


@on_a_phone
def test_a_long_request_is_answered_on_its_own_page_where_it_is_whole(page, console):
    lines = "".join(f"line {number}\n" for number in range(3000))
    run = console.run("Write", [call("write_file", path="long", content=lines)], DONE)
    expect(page.get_by_text("too long for the list")).to_be_visible()
    expect(button(page, "Approve")).to_have_count(0)
    page.get_by_role("link", name="Read and answer it").click()
    expect(page.locator(".line.added")).to_have_count(3000)
    button(page, "Approve").click()
    expect(page.get_by_text("This request is settled")).to_be_visible()
    console.await_status(run, "complete")


@on_a_desktop
def test_a_hidden_tab_counts_and_notifies(page, context, console):
    def notifications():
        shown = (
            "navigator.serviceWorker.ready.then(w => w.getNotifications()).then(all => all.map(n => [n.title, n.tag]))"
        )
        return page.evaluate(shown)

    context.grant_permissions(["notifications"])
    # A headless browser has no hidden tabs.
    page.add_init_script("Object.defineProperty(document, 'hidden', {value: true}); document.hasFocus = () => false")
    page.goto("/usage")
    run = console.run("Make a file", touch("a"), DONE)
    request = console.request_of(run)
    expect(page).to_have_title("(1) Usage · lev")
    assert until("a notification", notifications) == [["Make a file", f"/requests/{request}"]]
    console.box.lev("respond", request, "--approve")
    until("it to be taken back", lambda: not notifications())


@on_a_phone
def test_what_was_typed_outlasts_a_request_that_is_settled_elsewhere(page, console):
    run = console.run("Ask", [call("ask_user_text", prompt="Which name?")], DONE)
    page.get_by_label("Your answer").fill("A long thought")
    console.box.lev("respond", console.request_of(run), "Short")
    expect(page.locator(".card")).to_have_count(0)
    expect(page.locator(".settled")).to_contain_text("A long thought")
