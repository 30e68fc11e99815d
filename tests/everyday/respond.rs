//! `lev respond` on a terminal.

use crate::budgets::counted;
use crate::harness::*;

/// For each name a run that waits to write that file, with its request.
fn waiting<const N: usize>(files: [&str; N]) -> (World, [(String, String); N]) {
    let w = World::new(|request| if request.results().is_empty() { vec![write(request.task())] } else { done() });
    let runs = files.map(|file| {
        let run = w.json(&["run", "-t", file])["run_id"].as_str().unwrap().to_owned();
        let request = w.request(&run, 0);
        (run, request)
    });
    (w, runs)
}

fn open(w: &World) -> Vec<String> {
    w.json(&["respond"]).as_array().unwrap().iter().map(|it| it["id"].as_str().unwrap().to_owned()).collect()
}

fn answer(screen: &mut Screen, place: &str, keys: &str) {
    screen.expect(place);
    screen.expect("[n]o and why: ");
    screen.press(keys);
}

#[test]
fn each_request_is_approved_denied_skipped_or_left() {
    let (w, [a, b, c, d]) = waiting(["a", "b", "c", "d"]);
    let mut screen = Screen::terminal(w.command(&["respond"]));
    answer(&mut screen, "│ +héllo", "sure\n");
    answer(&mut screen, "that is no answer", "y\n");
    answer(&mut screen, "[2/4]", "n not that one\n");
    answer(&mut screen, "[3/4]", "\n");
    answer(&mut screen, "[4/4]", "q\n");
    screen.expect("2 requests still open");
    assert_eq!((screen.process.exit_code(), open(&w)), (Some(0), vec![c.1, d.1]));
    for run in [a.0, b.0] {
        w.completes(&run);
    }
    assert_eq!(["a", "b"].map(|file| w.read(file).is_some()), [true, false]);
    assert!(w.model.requests().iter().any(|request| request.raw.contains("not that one")));
}

#[test]
fn a_choice_and_a_document_are_answered_in_their_own_ways() {
    let w = World::with_replies([vec![say("The plan.")]]);
    let point = |style: &str| {
        format!(
            "[stages.plan]\nmode = \"interactive_points\"\ninteraction_points = [{{ name = \"p\", prompt = \"Well?\", {style} }}]"
        )
    };
    w.install("chooser", &point(r#"style = "multiple_choice", options = ["Red", "Blue"]"#));
    w.install("editor", &point(r#"style = "multiple_choice", options = ["Edit"], edit_options = ["Edit"]"#));
    let runs = ["chooser", "editor"].map(|agent| {
        let run = w.run(&[agent]);
        w.request(&run, 0);
        run
    });
    w.ok(&["respond", &w.request(&runs[1], 0), "--choice", "0"]);
    w.request(&runs[1], 1);
    let mut command = w.command(&["respond"]);
    command.env("EDITOR", "echo My plan. >");
    let mut screen = Screen::terminal(command);
    screen.expect("stops the run): ");
    screen.enter("blue");
    screen.expect("[e]dit");
    screen.enter("e");
    let answer = |run, nth| w.nth_event(run, "interaction_settled", nth)["settlement"]["answer"].clone();
    assert_eq!(answer(&runs[0], 0), json!({"type": "choice", "index": 1}));
    assert_eq!(answer(&runs[1], 1), json!({"type": "text", "text": "My plan.\n"}));
}

#[test]
fn what_is_typed_ahead_answers_nothing() {
    let (w, [_, b]) = waiting(["a", "b"]);
    let mut screen = Screen::terminal(w.command(&["respond"]));
    answer(&mut screen, "[1/2]", "y\ny\ny");
    answer(&mut screen, "[2/2]", "\n");
    screen.expect("skipped");
    assert_eq!((screen.process.exit_code(), open(&w)), (Some(0), vec![b.1]));
}

#[test]
fn a_yes_for_a_request_that_was_answered_elsewhere_does_not_reach_the_next() {
    let (w, [a, b]) = waiting(["a", "b"]);
    let mut screen = Screen::terminal(w.command(&["respond"]));
    answer(&mut screen, "[1/2]", "y");
    w.ok(&["respond", &a.1, "--deny"]);
    screen.expect("meanwhile denied by lev respond");
    screen.enter("");
    answer(&mut screen, "[2/2]", "\x04");
    assert_eq!((screen.process.exit_code(), open(&w), w.read("a")), (Some(0), vec![b.1], None));
}

#[test]
fn a_request_that_arrives_meanwhile_is_asked_and_a_restart_loses_nothing() {
    let (w, _) = waiting(["a"]);
    let mut screen = Screen::terminal(w.command(&["respond"]));
    answer(&mut screen, "[1/1]", "");
    w.ok(&["daemon", "restart"]);
    w.request(&w.run(&[]), 0);
    screen.enter("y");
    answer(&mut screen, "[2/2]", "y\n");
    screen.expect("nothing else is waiting");
    assert_eq!((screen.process.exit_code(), open(&w).len()), (Some(0), 0));
}

#[test]
fn a_pipe_json_and_list_only_list() {
    let (w, [(_, request)]) = waiting(["a"]);
    assert_has(&w.ok(&["respond"]), &format!("lev respond {request} --approve"));
    for flag in ["--json", "--list"] {
        let mut screen = Screen::terminal(w.command(&["respond", flag]));
        screen.expect(&request);
        assert_eq!(screen.process.exit_code(), Some(0));
    }
}

/// A run that has reached its budget of tokens, and one that needs credit. Each ends once it is resumed.
fn paused_runs() -> (World, String, String) {
    let w = World::in_order([counted(vec![call("list_dir", json!({}))]), refuse(402, "no credit"), done(), done()]);
    let park = |flags: &[&str]| {
        let ran = w.lev(&[&["run", "-t", "Do it.", "--exit-on-park", "--json"], flags].concat());
        ran.failed_with(4, "lev respond");
        serde_json::from_str::<Value>(&ran.out).unwrap()["run_id"].as_str().unwrap().to_owned()
    };
    let at_budget = park(&["--max-tokens", "500"]);
    let in_need = park(&[]);
    (w, at_budget, in_need)
}

#[test]
fn paused_runs_are_listed_apart_from_the_requests_and_answered_by_their_id() {
    let (w, at_budget, in_need) = paused_runs();
    let listed = w.ok(&["respond"]);
    assert_has(&listed, &format!("and its limit is 500\n  lev respond {at_budget} --max-tokens N\n"));
    assert_has(&listed, &format!("lev respond {in_need} --resume\n"));
    let paused = w.json(&["respond", "--paused"]);
    assert_eq!([&paused[0]["reason"], &paused[1]["reason"]], ["budget", "needs_setup"]);
    assert_eq!(w.json(&["respond"]), json!([]));

    w.lev(&["respond", &at_budget, "--approve"]).failed_with(2, "--max-tokens N");
    w.lev(&["respond", &at_budget, "--resume"]).failed_with(1, "its limit is 500");
    w.lev(&["respond", &at_budget, "--deny", "--max-tokens", "9000"]).failed_with(2, "cannot go with");
    w.lev(&["respond", "--max-tokens", "9000"]).failed_with(2, "needs the run");
    w.ok(&["respond", &at_budget, "--max-tokens", "9000"]);
    assert_eq!(w.json(&["respond", &in_need, "--resume"])["run_id"], in_need);
    w.completes(&at_budget);
    w.completes(&in_need);
    assert_eq!(w.ok(&["respond"]), "nothing is waiting for you\n");
}

#[test]
fn the_walk_raises_a_limit_and_resumes_a_run() {
    let (w, at_budget, in_need) = paused_runs();
    let mut screen = Screen::terminal(w.command(&["respond"]));
    for (before, typed) in [("[1/2]", "lots"), ("not a number of tokens", "600"), ("its limit is 600", "9000")] {
        screen.expect(before);
        screen.expect("new total of tokens: ");
        screen.enter(typed);
    }
    screen.expect("needs set-up");
    screen.expect("seen to that: ");
    screen.enter("r");
    screen.expect("nothing else is waiting");
    w.completes(&at_budget);
    w.completes(&in_need);
    assert_eq!(w.meta(&at_budget)["budget"], json!({"max_tokens": 9000}));
}

#[test]
fn the_walk_notices_a_pause_that_ends_elsewhere() {
    let (w, at_budget, _) = paused_runs();
    let mut screen = Screen::terminal(w.command(&["respond"]));
    screen.expect("new total of tokens: ");
    w.ok(&["cancel", &at_budget]);
    screen.expect("meanwhile ");
    screen.enter("q");
    screen.expect("1 run still paused");
}

#[test]
fn always_is_offered_for_what_can_be_saved() {
    let (w, _) = waiting(["a"]);
    let mut screen = Screen::terminal(w.command(&["respond"]));
    screen.expect("`lev rules` lists and revokes those");
    screen.expect("[a]lways in this project");
}
