"""Starting, watching, steering and reviewing runs."""

import json
import re
import threading

import pytest
from console import button, call
from playwright.sync_api import expect

from sandbox import until

on_a_phone = pytest.mark.parametrize("size", ["phone"])
on_a_desktop = pytest.mark.parametrize("size", ["desktop"])
DONE = ["Done."]
YOLO = ("--yolo",)


def write(path, content):
    return [call("write_file", path=path, content=content)]


def last_said(console):
    return [message for message in console.model.requests[-1]["messages"] if message["role"] == "user"][-1]["content"]


def say(page, text):
    page.get_by_label("Message", exact=True).fill(text)
    button(page, "Send").click()


def act(page, name):
    page.get_by_text("Actions").click()
    button(page.locator(".menu"), name).click()


def test_a_run_is_started_from_the_form_and_its_reply_streams(page, console):
    console.commit({"a": "a\n"})
    go_on = threading.Event()
    console.model.script(["The **first** half", go_on, " and the second."])
    page.get_by_role("navigation").get_by_role("link", name="New run").click()
    page.get_by_label("Task").fill("Say it in two halves")
    page.get_by_label("Agent").select_option("agent:coder")
    page.get_by_label("Model").fill("local/small")
    page.get_by_role("combobox", name=re.compile("^Mode ?$")).select_option("plan")
    page.get_by_label("git worktree").check()
    page.get_by_text("Goal and budget").click()
    page.get_by_label("Dollars").fill("1.50")
    page.get_by_label("this command passes").fill("true")
    button(page, "Start").click()

    expect(page.locator(".reply")).to_have_text("The first half")
    expect(page.locator(".reply strong")).to_have_text("first")
    go_on.set()
    expect(page.locator(".reply")).to_have_text("The first half and the second.")
    expect(page.locator(".run-header .badge")).to_have_text("Done")
    page.get_by_role("link", name="Details").click()
    for fact in ("local/small", "plan", "$1.50", "true, passed", "Branch", "Context"):
        expect(page.locator(".details")).to_contain_text(fact)
    page.goto("/new")
    expect(page.get_by_label("Task")).to_be_empty()


@on_a_phone
def test_a_run_is_paused_resumed_cancelled_and_forked(page, console):
    run = console.run("Start", DONE, status="complete")
    page.goto(f"/runs/{run}")
    go_on = threading.Event()
    console.model.script(["Looking.", go_on, call("list_dir")], write("a", "a"))
    say(page, "Go on")
    expect(page.locator(".reply").last).to_have_text("Looking.")
    expect(page.get_by_label("Message", exact=True)).to_be_empty()
    act(page, "Pause")
    expect(page.locator("#toast")).to_have_text("Paused.")
    go_on.set()
    expect(page.locator(".run-header .badge")).to_have_text("Paused")
    act(page, "Resume")
    expect(page.locator(".run-header .badge")).to_have_text("Needs you")
    act(page, "Cancel the run")
    assert console.status(run) == "waiting_input"
    button(page.get_by_role("dialog"), "Cancel the run").click()
    console.await_status(run, "cancelled")
    expect(page.locator(".card")).to_have_count(0)

    console.model.script(["Another way."])
    page.get_by_text("Actions").click()
    page.get_by_label("Fork it").fill("Try again")
    page.get_by_label("After turn").fill("1")
    button(page, "Fork").click()
    expect(page.locator(".reply").last).to_have_text("Another way.")
    assert run not in page.url
    assert "Go on" not in json.dumps(console.model.requests[-1]["messages"][1:])


def test_the_list_is_a_live_tree_that_can_be_filtered_and_searched(page, console):
    page.goto("/runs")
    expect(page.get_by_text("No runs yet")).to_be_visible()
    console.run("Old work", ["The cause was a zebra."], status="complete")
    child = call("spawn_agent", blueprint="coder", task="Part of it", wait=True)
    console.model.script([child], write("a", "a"))
    console.box.lev("run", "-t", "New work", "--detach", "--allow", "spawn_agent")
    titles = page.locator(".run .title")
    expect(titles).to_have_text(["New work", "Part of it", "Old work"])
    expect(page.locator(".run .badge")).to_have_text(["Needs you", "Needs you", "Done"])
    expect(page.locator("details .run .title")).to_have_text("Part of it")

    page.get_by_label("Status").select_option("done")
    expect(titles).to_have_text(["Old work"])
    page.get_by_label("Status").select_option("")
    page.get_by_label("Search").press_sequentially("zebra")
    expect(page.locator("mark")).to_have_text("zebra")
    expect(page.get_by_label("Search")).to_be_focused()
    page.reload()
    expect(titles).to_have_text(["Old work"])


@on_a_desktop
def test_a_long_transcript_opens_at_its_end_and_scrolls_back_to_its_start(page, console):
    steps = [[f"Step {number}.", call("glob", pattern=f"*.{number}")] for number in range(90)]
    run = console.run("The first words", *steps, DONE, flags=YOLO, status="complete")
    page.goto(f"/runs/{run}")
    expect(page.get_by_text("Done.", exact=True)).to_be_in_viewport()
    expect(page.locator(".message")).to_have_count(0)
    first_shown = page.locator(".reply").first.get_attribute("id")
    page.evaluate("scrollTo(0, 0)")
    expect(page.locator(".message")).to_contain_text("The first words")
    expect(page.locator(f"#{first_shown}")).to_be_in_viewport()
    expect(page.locator(".reply")).to_have_text([*(step[0] for step in steps), "Done."])

    # What is new does not pull a reader away.
    console.model.script(["More."])
    console.box.lev("msg", run, "And?")
    expect(page.locator(".reply").last).to_have_text("More.")
    expect(page.locator(f"#{first_shown}")).to_be_in_viewport()


def test_changes_are_read_by_turn_commented_on_undone_and_landed(page, console):
    console.commit({"a.py": "one = 1\n"})
    edit = [call("shell", command="echo 'two = 2' >> a.py")]
    run = console.run("Count", edit, DONE, flags=("--yolo", "--worktree"), status="complete")
    page.goto(f"/runs/{run}/changes")
    expect(page.locator(".line.added code")).to_have_text(["two = 2"])

    console.model.script(write("b.py", "".join(f"x = {n}\n" for n in range(900))), DONE)
    button(page, "Comment on line 1").focus()
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    page.keyboard.type("Go on to three.")
    button(page, "Send to the agent").click()
    until("the comment", lambda: "three" in last_said(console))
    assert last_said(console).endswith("A comment on a.py, line 2:\n> two = 2\n\nGo on to three.")
    console.await_status(run, "complete")

    expect(page.locator(".file")).to_have_count(1)
    button(page, "Land").click()
    expect(page.get_by_role("alert")).to_contain_text("The files have changed since this page showed them")
    page.get_by_role("link", name="Show the files as they are now").click()
    expect(page.locator(".file .path")).to_have_text(["a.py", "b.py"])
    page.get_by_role("link", name="Turn 2").click()
    expect(page.locator(".file .path")).to_have_text(["b.py"])
    console.stop()
    console.start()
    until("the last line", lambda: page.evaluate("scrollTo(0, 1e6), document.querySelectorAll('.line').length == 900"))

    button(page, "Undo from this turn on").click()
    expect(page.get_by_role("dialog")).to_contain_text("b.py")
    button(page, "Put them back").click()
    expect(page.locator(".file .path")).to_have_text(["a.py"])
    expect(button(page, "Redo")).to_be_visible()

    button(page, "Land").click()
    expect(page.get_by_role("dialog")).to_contain_text("Merge 1 file into main")
    assert (console.box.project / "a.py").read_text() == "one = 1\n"
    button(page, "Land it").click()
    expect(page.locator(".run-header")).to_contain_text("Landed")
    assert (console.box.project / "a.py").read_text() == "one = 1\ntwo = 2\n"
    assert not (console.box.project / "b.py").exists()


@on_a_phone
def test_a_schedule_is_added_fired_paused_and_removed(page, console):
    page.goto("/new")
    page.get_by_label("Task").fill("Check the build")
    page.get_by_text("Repeat on a schedule").click()
    page.get_by_label("Name").fill("yearly")
    page.get_by_label("as cron").fill("0 3 29 2 *")
    button(page, "Start").click()
    expect(page.get_by_role("alert")).to_contain_text("give it one under “Goal and budget”")
    page.get_by_text("Goal and budget", exact=True).click()
    page.get_by_label("Dollars").fill("1")
    button(page, "Start").click()
    expect(page.locator(".card")).to_contain_text("Check the build")
    console.model.script(DONE)
    button(page, "Run now").click()
    expect(page.get_by_role("link", name="Done")).to_be_visible()
    button(page, "Pause").click()
    expect(page.locator("h2 .badge")).to_have_text("Paused")
    button(page, "Remove").click()
    button(page.get_by_role("dialog"), "Remove").click()
    expect(page.get_by_text("No schedules")).to_be_visible()


def test_a_page_catches_up_after_the_console_or_the_daemon_was_away_and_keeps_what_was_typed(page, console):
    run = console.run("Start", ["One."], status="complete")
    page.goto(f"/runs/{run}")
    message = page.get_by_label("Message", exact=True)

    console.stop()
    expect(page.locator("#banner")).to_contain_text("Not connected")
    say(page, "Half a thought")
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    console.model.script(["Two."])
    console.box.lev("msg", run, "Meanwhile")
    console.await_status(run, "complete")
    console.start()
    expect(page.locator(".reply")).to_have_text(["One.", "Two."])
    expect(page.locator("#banner")).to_be_empty()

    console.box.lev("daemon", "stop")
    expect(page.locator("#banner")).to_contain_text("The daemon is not running")
    console.model.script(["Three."])
    console.box.lev("daemon", "start")
    console.box.lev("msg", run, "Again")
    expect(page.locator(".reply")).to_have_text(["One.", "Two.", "Three."])
    expect(page.locator("#banner")).to_be_empty()
    expect(message).to_have_value("Half a thought")
    page.reload()
    expect(message).to_have_value("Half a thought")


@on_a_phone
def test_a_message_whose_answer_was_lost_is_not_delivered_twice(page, console):
    def lose_the_answer(route):
        route.fetch(headers=route.request.all_headers() | {"origin": console.url})
        route.abort()

    run = console.run("Start", DONE, status="complete")
    page.goto(f"/runs/{run}")
    console.model.script(["Heard."], ["Heard twice."])
    page.context.route("**/message", lose_the_answer, times=1)
    say(page, "Once")
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    expect(page.locator(".reply").last).to_have_text("Heard.")
    button(page, "Send").click()
    expect(page.get_by_label("Message", exact=True)).to_be_empty()
    page.reload()
    expect(page.locator(".message .typed")).to_have_text(["Start", "Once"])


@on_a_phone
def test_what_is_typed_while_a_message_is_on_its_way_is_the_next_message(page, console):
    run = console.run("Start", DONE, status="complete")
    page.goto(f"/runs/{run}")
    console.model.script(DONE)
    held = []
    page.context.route("**/message", lambda route: held.append(route), times=1)
    say(page, "First.")
    page.get_by_label("Message", exact=True).fill("First.Second.")
    until("the request", lambda: page.evaluate("1") and held)[0].continue_()
    expect(page.get_by_label("Message", exact=True)).to_have_value("Second.")


@on_a_phone
def test_an_unsent_comment_stays_with_its_code_when_that_moves_unseen(page, console):
    run = console.run("Write", write("a.py", "keep()\ndrop()\n"), DONE, flags=YOLO, status="complete")
    page.goto(f"/runs/{run}/changes")
    page.get_by_text("drop()").tap()
    page.get_by_label("Your comment").fill("Remove this")
    console.stop()
    console.model.script(write("a.py", "new()\nkeep()\ndrop()\n"), DONE, DONE)
    console.box.lev("msg", run, "More")
    console.await_status(run, "complete")
    console.start()
    page.get_by_role("link", name="Show the files as they are now").click()

    button(page, "Comment on line 2").click()
    expect(page.locator(".diff").get_by_label("Your comment")).to_be_empty()
    button(page.locator("#unsent"), "Send to the agent").click()
    until("the comment", lambda: last_said(console).endswith("> drop()\n\nRemove this"))


@on_a_phone
def test_the_page_follows_the_end_until_the_reader_scrolls_and_shows_a_request_from_its_start(page, console):
    gates = [threading.Event() for _ in range(3)]
    lines = "".join(f"Line {number}\n\n" for number in range(40))
    command = "rm important\n" + "echo\n" * 60
    reply = [lines, gates[0], "Second\n\n", gates[1], "Third\n\n", gates[2], call("shell", command=command)]
    page.goto(f"/runs/{console.run('Talk', reply, status='running')}")
    expect(page.get_by_text("Line 39")).to_be_in_viewport()
    # As when a keyboard opens.
    page.set_viewport_size({"width": 360, "height": 420})
    gates[0].set()
    expect(page.get_by_text("Second")).to_be_in_viewport()

    place = page.evaluate("scrollBy(0, -10), scrollY")
    gates[1].set()
    expect(page.get_by_text("Third")).to_be_attached()
    assert page.evaluate("scrollY") == place
    button(page, "Go to the end").click()
    gates[2].set()
    expect(page.locator(".exact").get_by_text("rm important")).to_be_in_viewport()
    expect(button(page, "Approve")).not_to_be_in_viewport()


@on_a_desktop
def test_a_running_command_shows_as_on_a_screen_and_a_reload_keeps_the_readers_place(page, console):
    command = r"printf '\e[32mok\e[0m\n10%%\r50%%'; until test -e go; do sleep 0.05; done"
    files = [write(f"file-{number}", "line\n" * 60)[0] for number in range(4)]
    run = console.run("Test", [call("shell", command=command)], files, DONE, flags=YOLO, status="running")
    page.goto(f"/runs/{run}")
    expect(page.locator(".tail")).to_have_text("ok 50%")
    (console.box.project / "go").touch()
    console.await_status(run, "complete")

    page.goto(f"/runs/{run}/changes")
    page.locator("#file-2").evaluate("file => file.scrollIntoView()")
    until("the place to be noted", lambda: page.evaluate("history.state"))
    page.reload()
    expect(page.locator("#file-2")).to_be_in_viewport()
