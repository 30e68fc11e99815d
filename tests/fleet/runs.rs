//! The everyday commands, across machines.

use super::{Team, UNCONFINED, one_command};
use crate::dash::window::Window;
use crate::harness::*;
use crate::web::{Console, opened};

#[test]
#[ignore = "needs PostgreSQL; `just fleet` runs it"]
fn a_run_is_queued_approved_pushed_reviewed_and_landed() {
    let t = Team::new(one_command);
    let m = t.machine("box1");
    let run = t.run("Make it.", &[]);
    let request = t.request(&run, 0);
    let listed = t.ok(&["ps"]);
    for words in [&run, "needs approval", "box1", "`lev --fleet team respond`"] {
        assert_has(&listed, words);
    }
    assert_has(&t.ok(&["respond", "--list"]), "> made.txt");
    assert_eq!(t.effects(), [""; 0]);

    t.ok(&["respond", &request[..6], "--approve"]);
    assert_has(&t.ok(&["respond", "--list"]), "nothing is waiting");
    t.completes(&run);
    assert_eq!(t.nth_event(&run, "interaction_settled", 0)["settlement"]["by"], "lev respond");
    assert_eq!(t.pushed(&run, "made.txt"), "Make it.\n");
    assert_eq!(t.meta(&run)["pushed"]["branch"], format!("lev/{run}-1"));
    assert_eq!(t.ok(&["result", &run]), "All done.\n");
    let own_log = m.world.ok(&["logs", &run]);
    assert_eq!(t.ok(&["logs", &run]), own_log.replace("  lev respond", "  lev --fleet team respond"));
    assert_eq!(t.ok(&["diff", &run]), m.world.ok(&["diff", &run]));
    assert_has(&t.ok(&["diff", &run, "--stat"]), "made.txt");
    assert_has(&t.ok(&["export", &run]), "All done.");
    assert_has(&t.ok(&["report", &run]), "made.txt");
    assert_eq!(t.json(&["usage"]), m.world.json(&["usage"]));
    let mut events = Screen::piped(t.command(&["events", "--since", "0"]));
    events.expect(r#""machine":"box1""#);

    t.laptop.sh("echo mine > own.txt; git add .; git commit -qm Meanwhile; echo unsaved >> README");
    assert_has(&t.ok(&["land", &run, "--dry-run"]), "would land");
    assert_eq!(t.laptop.read("made.txt"), None);
    assert_has(&t.ok(&["land", &run]), "A made.txt");
    assert_eq!(
        t.laptop.sh("git show main:made.txt; git status --short; git branch; git worktree list | wc -l"),
        "Make it.\n M README\n* main\n1\n"
    );
    assert_has(&t.ok(&["land", &run]), "already");
    assert_has(&t.ok(&["ps"]), "landed");
    assert_eq!(t.effects(), ["Make it."]);
}

#[test]
#[ignore = "needs PostgreSQL; `just fleet` runs it"]
fn a_run_needs_a_pushed_commit_and_says_what_it_starts_without() {
    let t = Team::new(one_command);
    t.laptop.sh("git commit -q --allow-empty -m Local");
    t.lev(&["run", "-t", "Go."]).failed_with(2, "is not pushed, so no other machine can get it");
    t.laptop.sh("git push -q; echo more >> README");
    let warned = t.lev(&["run", "-t", "Go.", "--pool", "gpu"]).err;
    assert_has(&warned, "without your uncommitted changes");
    assert_has(&warned, "no machine offers the pool `gpu`");
    t.lev(&["run", "-t", "Go.", "--workdir", ".."]).failed_with(2, "--no-repo");
    t.lev(&["run", "-t", "Go.", "--pool", "a b"]).failed_with(2, "cannot be the name of a pool");
    t.laptop.write("new/agent.leviath", "[agent]\nname = \"new\"\n[stages.work]\n");
    t.lev(&["run", "./new", "-t", "Go."]).failed_with(1, "commit and push it");
    t.laptop.lev(&["run", "-t", "Go.", "--pool", "gpu"]).failed_with(2, "`--fleet NAME` right after `lev`");
    assert_eq!(t.json(&["ps"])["runs"].as_array().unwrap().len(), 1);

    let _m = t.machine("box1");
    let run = t.run("Alone.", &["--workdir", "..", "--no-repo", "--yolo"]);
    t.completes(&run);
    t.lev(&["land", &run]).failed_with(1, "no repository");
}

#[test]
#[ignore = "needs PostgreSQL; `just fleet` runs it"]
fn a_run_starts_from_its_own_commit_folder_and_agent() {
    let t = Team::with_lease("30s", |request| if request.replies() == 0 { vec![shell("cat here")] } else { done() });
    let agent =
        "[agent]\nname = \"own\"\n[stages.work]\navailable_tools = [\"shell\"]\nsystem_prompt = \"Be brief.\"\n";
    t.laptop.write("agents/own/agent.leviath", agent);
    t.laptop.write("sub é/here", "first");
    t.laptop.sh("git add .; git commit -qm One; git push -q");
    let flags = ["--workdir", "sub é", "--yolo", "./agents/own"];
    let first = t.run("Look.", &flags);
    t.laptop.sh("echo second > 'sub é/here'; git commit -qam Two; git push -q");
    let second = t.run("Look.", &flags);

    let m = t.machine("box1");
    for (run, text) in [(first, "first"), (second, "second")] {
        assert!(run.starts_with("own-"), "{run}");
        assert_has(t.nth_event(&run, "tool_call_finished", 0)["text"].as_str().unwrap(), text);
    }
    assert_has(m.world.model.last().system(), "Be brief.");
    t.laptop.write("../elsewhere/agent.leviath", agent);
    t.lev(&["run", "../elsewhere", "-t", "Go."]).failed_with(1, "not in the run's repository");
}

#[test]
#[ignore = "needs PostgreSQL; `just fleet` runs it"]
fn machines_take_only_their_pools_and_their_capacity_and_a_queued_run_can_be_cancelled() {
    let t = Team::new(one_command);
    let _m = t.prepare("box1", "pools = ['linux']\ncapacity = 1", UNCONFINED).joined();
    let other = t.run("Other.", &["--pool", "mac"]);
    let [first, second, third] = ["First.", "Second.", "Third."].map(|task| t.run(task, &["--pool", "linux"]));
    let request = t.request(&first, 0);
    let status = t.json(&["fleet", "status"]);
    assert_eq!((&status["machines"][0]["runs"], &status["queues"][0]["queued"]), (&json!(1), &json!(2)));
    assert_eq!((&status["queues"][1]["pool"], &status["queues"][1]["machines"]), (&json!("mac"), &json!(0)));
    assert_has(&t.ok(&["ps"]), "queued");

    let mut waiting = Screen::piped(t.command(&["attach", &second]));
    assert_has(&t.ok(&["cancel", &second]), "cancelled");
    assert_eq!(waiting.process.exit_code(), Some(1));
    assert_has(&t.ok(&["cancel", &second]), "had already ended");
    t.ok(&["respond", &request, "--approve"]);
    t.ok(&["respond", &t.request(&third, 0), "--approve"]);
    t.completes(&third);
    assert_eq!(t.effects(), ["First.", "Third."]);
    assert_eq!(t.meta(&other)["waiting_on"]["reason"], "machine");
}

#[test]
#[ignore = "needs PostgreSQL; `just fleet` runs it"]
fn a_run_is_watched_live_steered_and_pushed_after_each_turn() {
    let gate = Gate::default();
    let replies = [
        vec![say("Thinking"), gate.hold(), say(" aloud."), write("one")],
        done(),
        vec![shell("git add one; git -c user.name=A -c user.email=a@example.com commit -qm Own"), write("two")],
        done(),
        vec![shell("sleep 600")],
    ];
    let t = Team::new(move |request| replies[request.replies()].clone());
    let m = t.machine("box1");
    let run = t.run("Go.", &["--yolo"]);
    m.world.model.wait_for(1);
    let mut attached = Screen::terminal(t.command(&["attach", &run]));
    attached.expect("Thinking");
    let mut logs = Screen::piped(t.command(&["logs", &run, "--follow"]));
    t.ok(&["pause", &run]);
    assert_eq!(t.meta(&run)["status"], "paused");
    gate.open();
    attached.expect("aloud.");
    t.ok(&["resume", &run]);
    logs.expect("All done.");
    assert_eq!(logs.process.exit_code(), Some(0));
    t.pushed(&run, "one");
    let first = t.meta(&run)["pushed"]["commit"].as_str().unwrap().to_owned();
    t.ok(&["land", &run]);

    assert_has(&t.ok(&["run", "--continue", &run, "-t", "More.", "--wait"]), "All done.");
    t.pushed(&run, "two");
    t.laptop.sh(&format!("git --git-dir=../app.git merge-base --is-ancestor {first} lev/{run}-1"));
    assert_eq!(t.json(&["land", &run])["files"], json!([{"path": "two", "change": "added"}]));

    t.ok(&["msg", &run, "Wait."]);
    t.nth_event(&run, "tool_call_started", 3);
    t.lev(&["land", &run]).failed_with(1, "it is running");
    t.ok(&["cancel", &run]);
    assert_eq!(t.meta(&run)["status"], "cancelled");
}

#[test]
#[ignore = "needs PostgreSQL; `just fleet` runs it"]
fn a_finished_run_is_inspected_summarised_and_undone_on_its_machine() {
    let t =
        Team::new(|request| if request.raw.contains("\"tools\"") { one_command(request) } else { vec![say("Gist.")] });
    let _m = t.machine("box1");
    let run = t.run("Go.", &["--yolo"]);
    t.completes(&run);
    t.pushed(&run, "made.txt");
    assert_has(&t.ok(&["stages", &run]), "work");
    assert_has(&t.ok(&["context", &run]), "conversation");
    assert_has(&t.ok(&["model", &run]), "local/scripted");
    assert_has(&t.ok(&["compact", &run]), "Gist.");

    assert_has(&t.ok(&["undo", &run, "--yes"]), "made.txt");
    let files = format!("git --git-dir=../app.git ls-tree --name-only lev/{run}-1");
    until("the undo's push", || (t.laptop.sh(&files).trim() == "README").then_some(()));
}

#[test]
#[ignore = "needs PostgreSQL; `just fleet` runs it"]
fn an_artifact_comes_from_the_runs_machine() {
    let output = json!({"content": "See the table.", "artifacts": [{"name": "table", "path": "t.csv"}]});
    let replies = [vec![call("submit_output", output)], done()];
    let t = Team::new(move |request| replies[request.replies()].clone());
    t.laptop.write("t.csv", "a,é\n");
    t.laptop.sh("git add .; git commit -qm Table; git push -q");
    let m = t.prepare("box1", "", UNCONFINED);
    m.world.install("reporter", "[stages.report]\nmode = \"output\"");
    let _m = m.joined();
    let run = t.run("Report.", &["reporter"]);
    t.completes(&run);
    assert_eq!(t.ok(&["result", &run, "--artifact", "table"]), "a,é\n");
}

#[test]
#[ignore = "needs PostgreSQL; `just fleet` runs it"]
fn of_two_answers_at_once_one_wins_and_a_resend_changes_nothing() {
    let t = Team::new(one_command);
    let _m = t.machine("box1");
    let spawn = json!({"op": "spawn", "key": "k", "task": "Go.", "workdir": t.laptop.work, "count": 6, "env": {"PATH": "/usr/bin:/bin"}});
    let runs = t.hub().ok(spawn.clone())["run_ids"].clone();
    assert_eq!(t.hub().ok(spawn)["run_ids"], runs);
    assert_eq!(t.hub().error_code(json!({"op": "spawn", "key": "k", "task": "Else.", "workdir": "/"})), "key_reused");

    let mut approved = 0;
    for run in runs.as_array().unwrap().iter().map(|run| run.as_str().unwrap()) {
        let request = t.request(run, 0);
        let answer = |kind: &str| json!({"op": "respond", "request": request, "key": kind, "answer": {"type": kind}});
        let mut hubs = ["approve", "deny"].map(|kind| (kind, t.hub()));
        for (kind, hub) in &mut hubs {
            hub.write(format!("{}\n", answer(kind)).as_bytes());
        }
        let codes = hubs.map(|(_, mut hub)| hub.frame().unwrap()["error"]["code"].clone());
        let winner = if codes[0].is_null() { "approve" } else { "deny" };
        assert!(codes.contains(&Value::Null) && codes.contains(&json!("already_answered")), "{codes:?}");
        t.hub().ok(answer(winner));
        t.completes(run);
        assert_eq!(t.nth_event(run, "interaction_settled", 0)["settlement"]["answer"]["type"], winner);
        approved += usize::from(winner == "approve");
    }
    assert_eq!(t.effects().len(), approved);
}

#[test]
#[ignore = "needs PostgreSQL; `just fleet` runs it"]
fn the_dashboard_and_the_console_start_and_answer_a_fleets_runs() {
    let t = Team::new(one_command);
    let _m = t.machine("box1");
    let mut window = Window::new(t.laptop.program("setsid", &[env!("CARGO_BIN_EXE_lev"), "--fleet", "team", "dash"]));
    window.expect("? help");
    window.press("sFrom the dashboard.\r");
    window.expect("This run waits for you");
    window.press("\t");
    window.expect("y approve");
    window.press("y");
    window.expect("Nothing waits for you");

    let console = Console::of(t.command(&["web", "--port", "0"]));
    let run = opened(console.new_run(&t.laptop, &[("task", "From the console.")]));
    let request = t.request(&run, 0);
    console.page("/", "From the console.");
    assert_eq!(console.post(&format!("/requests/{request}"), &[("answer", "once")]).status, 200);
    assert_has(&console.page(&format!("/runs/{run}"), "All done."), "on box1");
    console.page(&format!("/runs/{run}/changes/files"), "made.txt");
    console.page("/usage", "scripted");
    console.page("/schedules", "cannot work across a fleet");
    assert_eq!(t.effects(), ["From the dashboard.", "From the console."]);
}

#[test]
#[ignore = "needs PostgreSQL; `just fleet` runs it"]
fn what_cannot_work_across_machines_is_refused_with_the_reason() {
    let t = Team::new(one_command);
    let run = t.run("Go.", &[]);
    for (command, reason) in [
        (&["takeover", &run][..], "a terminal"),
        (&["open", &run, "80"], "only to the database"),
        (&["fork", &run, "-t", "Else."], "journal"),
        (&["search", "word"], "cannot read the transcripts"),
        (&["schedule", "list"], "one machine's daemon"),
        (&["rules"], "keeps its own"),
        (&["run", "-t", "Go.", "-m", "replay/x"], "the recording"),
        (&["agent-client"], "an editor's files"),
        (&["serve"], "before they have a task"),
        (&["setup"], "its own config"),
        (&[], "this folder"),
    ] {
        let ran = t.lev(command);
        ran.failed_with(1, "cannot work across a fleet");
        assert_has(&ran.err, reason);
    }
    assert_eq!(t.hub().error_code(json!({"op": "provide", "run": run, "tools": []})), "not_in_fleet");
    t.laptop.lev(&["--fleet", "other", "ps"]).failed_with(1, "it knows team");
    t.laptop.lev(&["ps", "--fleet", "team"]).failed_with(2, "`lev --fleet NAME COMMAND`");
}

#[test]
#[ignore = "needs PostgreSQL; `just fleet` runs it"]
fn prune_frees_the_tables_and_the_machine_and_keeps_the_branch_the_spending_and_the_key() {
    let t = Team::new(one_command);
    let m = t.machine("box1");
    let spawn = json!({"op": "spawn", "key": "k", "task": "Old.", "yolo": true, "workdir": t.laptop.work, "env": {"PATH": "/usr/bin:/bin"}});
    let old = t.hub().ok(spawn.clone())["run_ids"][0].as_str().unwrap().to_owned();
    t.pushed(&old, "made.txt");
    let waiting = t.run("Waiting.", &[]);
    t.request(&waiting, 0);
    let early = t.nth_event(&old, "spawned", 0)["cursor"].clone();
    let spent = t.json(&["usage"]);
    t.lev(&["rm", &waiting]).failed_with(1, "has not ended");
    assert_eq!(t.json(&["prune", "--older-than", "1h"])["run_ids"], json!([]));
    assert_eq!(t.json(&["prune", "--older-than", "0s", "--dry-run"])["run_ids"], json!([old]));

    assert_eq!(t.json(&["prune", "--older-than", "0s"])["run_ids"], json!([old]));
    assert_eq!(t.db.sql(&format!("SELECT count(*) FROM lev.events WHERE run = '{old}'")), "1");
    assert_eq!(t.db.sql("SELECT id FROM lev.runs"), waiting);
    until("the machine to erase it", || (!m.world.home.join("worktrees").join(&old).exists()).then_some(()));
    assert_has(&t.laptop.sh("git --git-dir=../app.git branch"), &old);
    assert_eq!(t.json(&["usage"]), spent);
    assert_eq!(t.hub().error_code(spawn), "key_reused");
    assert_eq!(t.hub().error_code(json!({"op": "subscribe", "since": early})), "bad_cursor");
    t.ok(&["respond", &t.request(&waiting, 0), "--approve"]);
    t.completes(&waiting);
}

#[test]
#[ignore = "needs PostgreSQL; `just fleet` runs it"]
fn what_a_machine_warns_of_is_told_and_each_hint_names_the_fleet() {
    let t = Team::new(one_command);
    t.laptop.write(".mcp.json", r#"{"mcpServers": {"notes": {"command": "true"}}}"#);
    t.laptop.sh("git add .; git commit -qm Servers; git push -q");
    let _m = t.prepare("box1", "capacity = 8", "").joined();
    let run = t.run("Go.", &[]);
    // A machine without bubblewrap warns of that too.
    let mut events = t.follow(&run);
    let mut notices = std::iter::repeat_with(|| events.event("notice")["text"].as_str().unwrap().to_owned());
    let warning = notices.find(|text| text.contains(".mcp.json is not trusted")).unwrap();
    assert!(warning.starts_with("on box1: "), "{warning}");
    let request = t.request(&run, 0);
    let hint = format!("lev --fleet team respond {request} --approve");
    assert_has(&t.ok(&["respond"]), &hint);
    assert_has(&t.ok(&["logs", &run]), &hint);
    assert_has(&t.lev(&["respond", &request, "some text"]).err, &hint);
    t.lev(&["run", "-t", "Go.", "--wait", "--exit-on-park"]).failed_with(4, "\n  lev --fleet team respond ");

    t.lev(&["run", "-t", "Go.", "--wait", "--yolo"]).failed_with(1, "`lev --fleet team retry ");
    let refused = t.run("Go.", &["--yolo"]);
    t.nth_event(&refused, "completed", 0);
    t.lev(&["logs", &refused]).failed_with(1, "does not allow --yolo");
}
