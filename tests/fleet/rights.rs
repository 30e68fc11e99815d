//! What the database, a machine and a run's commands can and cannot get at.

use base64::Engine;

use super::{Team, UNCONFINED, one_command};
use crate::harness::*;

#[test]
#[ignore = "needs PostgreSQL; `just fleet` runs it"]
fn no_key_environment_or_transcript_is_in_the_database() {
    let t = Team::new(|request| match request.replies() {
        0 => vec![shell("echo PLANTED-command; echo \"<$KEPT|$UNKEPT|$CALLERS>\" | tee PLANTED-file")],
        1 => vec![say("PLANTED-reply")],
        _ => vec![shell("echo \"<$KEPT|$UNKEPT|$CALLERS>\" > again")],
    });
    let mut m = t.prepare("box1", "", &format!("{UNCONFINED}\nkeep_env = ['KEPT']"));
    m.start_with(&[("KEPT", "PLANTED-machine"), ("UNKEPT", "PLANTED-unkept")]);
    let private = m.world.run(&[]);
    let with_secret = |arguments: &[&str]| {
        let ran = t.laptop.lev_with(&[("CALLERS", "PLANTED-caller")], &[&["--fleet", "team"], arguments].concat());
        assert_eq!(ran.code, Some(0), "{}", ran.err);
        ran.out
    };
    let run = with_secret(&["run", "-t", "PLANTED-task"]).trim().replace("spawned ", "");
    t.ok(&["respond", &t.request(&run, 0), "--approve"]);
    assert_eq!(t.pushed(&run, "PLANTED-file"), "<PLANTED-machine||>\n");
    with_secret(&["msg", &run, "PLANTED-message"]);
    t.request(&run, 1);
    // A history that waits for its next machine is in the dump too.
    let mut other = t.prepare("box2", "capacity = 0", UNCONFINED).joined();
    t.ok(&["fleet", "drain", "box1"]);
    until("the move", || (t.db.sql("SELECT count(*) FROM lev.moves") == "1").then_some(()));
    other.join = None;

    let dump = t.db.dump();
    assert_has(&dump, &run);
    let file: toml::Table = t.laptop.read("../.lev/fleets/team/hub.toml").unwrap().parse().unwrap();
    let key = file["key"].as_str().unwrap();
    let password = file["database"]["password"].as_str().unwrap();
    let raw_key = base64::engine::general_purpose::STANDARD.decode(key).unwrap();
    let in_hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    assert!(!dump.contains(&in_hex(&raw_key)));
    for secret in ["PLANTED", key, password, "app.git", "scripted", &private] {
        assert!(!dump.contains(secret) && !dump.contains(&in_hex(secret.as_bytes())), "{secret} is in the dump");
    }
}

#[test]
#[ignore = "needs PostgreSQL; `just fleet` runs it"]
fn a_machines_role_reads_no_table_gives_no_order_and_cannot_speak_for_another() {
    let t = Team::new(one_command);
    let _m = t.machine("box1");
    let run = t.run("Go.", &[]);
    t.request(&run, 0);
    let _other = t.machine("box2");
    let role = t.db.sql("SELECT role FROM lev.machines WHERE name = 'box2'");
    for sql in [
        "SELECT * FROM lev.events",
        "SELECT * FROM lev.placed_runs",
        "INSERT INTO lev.orders VALUES ('x', 'box1', '', now())",
        "UPDATE lev.submissions SET state = 'queued'",
        "SELECT lev.submit('[]', '{}')",
        "SELECT lev.invite('box3', '')",
        "SELECT lev.note_restore(true)",
    ] {
        t.db.sql_as(&role, sql).failed_with(1, "permission denied");
    }
    assert_eq!(t.db.sql_as(&role, &format!("SELECT * FROM lev.submission_of(1, '{run}')")).out, "");
    assert_eq!(t.db.sql_as(&role, &format!("SELECT lev.start(1, '{run}', 1)")).out, "f\n");
    let acked = t.db.sql("SELECT acked FROM lev.machines WHERE name = 'box2'");
    let event = json!({"seq": 1, "submission": run, "run": run, "body": ""});
    let batch =
        json!({"source": "fleet-x", "events": [event], "runs": [], "requests": [], "deltas": [], "spending": []});
    for named in [format!("{{{run}}}"), "{}".into()] {
        let sql = format!("SELECT lev.relay(1, {acked}, 9, '{named}', '{{}}', '{batch}')");
        t.db.sql_as(&role, &sql).failed_with(1, "this machine's");
    }
    let store = t.db.sql("SELECT store FROM lev.machines WHERE name = 'box2'");
    let report = format!("SELECT lev.enter(0, '{store}', 999, '{{default}}', 1, '', '{{{run}}}', '{{}}')");
    assert_has(&t.db.sql_as(&role, &report).out, "box2");
    assert_eq!(t.meta(&run)["machine"], "box1");
}

#[test]
#[ignore = "needs PostgreSQL; `just fleet` runs it"]
fn a_body_that_is_moved_to_another_row_is_refused() {
    let t = Team::new(one_command);
    let [first, second] = ["First.", "Second."].map(|task| t.run(task, &["--yolo"]));
    t.db.sql(&format!("UPDATE lev.runs SET summary = (SELECT summary FROM lev.runs WHERE id = '{first}')"));
    t.lev(&["result", &second]).failed_with(1, "was not sealed for its row");
}

#[test]
#[ignore = "needs PostgreSQL; `just fleet` runs it"]
fn the_default_profile_confines_commands_and_refuses_more_than_it_allows() {
    let t = Team::new(|request| match request.replies() {
        0 => vec![shell("cat ../../fleets/team/machine.toml; git log --oneline; echo x > made.txt")],
        _ => done(),
    });
    t.laptop.write("AGENTS.md", "Mind the gap.\n");
    t.laptop.sh("git add .; git commit -qm Guide; git push -q");
    let m = t.prepare("box1", "", "budget.max_tokens = 1000000").joined();
    let run = t.run("Go.", &[]);
    t.ok(&["respond", &t.request(&run, 0), "--approve"]);
    t.pushed(&run, "made.txt");
    let result = m.world.model.last().results().remove(0);
    assert!(result.contains("Guide") && !result.contains("password"), "{result}");
    assert_has(&m.world.model.last().raw, "Mind the gap.");
    assert_eq!(t.meta(&run)["budget"]["max_tokens"], 1_000_000);
    t.lev(&["mode", &run, "yolo"]).failed_with(1, "box1 refuses that: its profile does not allow --yolo");
    t.lev(&["resume", &run, "--max-tokens", "2000000"]).failed_with(1, "so high a --max-tokens");
    for flags in [&["--sandbox"][..], &["--sandbox", "--no-repo"]] {
        let run = t.run("Unasked.", flags);
        t.completes(&run);
        assert_has(&t.ok(&["diff", &run]), "+++ b/made.txt");
    }

    for (flags, words) in [(&["--yolo"][..], "does not allow --yolo"), (&["--profile", "big"], "no profile `big`")] {
        t.lev(&[&["run", "-t", "Go.", "--wait"], flags].concat()).failed_with(1, words);
    }
    t.laptop.sh("git clone -q --bare ../app.git ../other.git; git remote set-url origin ../other.git");
    t.lev(&["run", "-t", "Go.", "--wait"]).failed_with(1, "does not allow the repository");
    assert_eq!(m.own_runs().len(), 3);
}

#[test]
#[ignore = "needs PostgreSQL; `just fleet` runs it"]
fn a_run_that_one_machine_refuses_goes_to_another_of_its_pool() {
    let t = Team::new(one_command);
    let _strict = t.prepare("strict", "", "").joined();
    let _lenient = t.prepare("lenient", "capacity = 1", UNCONFINED).joined();
    let runs = ["One.", "Two.", "Three."].map(|task| t.run(task, &["--yolo"]));
    for run in &runs {
        t.completes(run);
        assert_eq!(t.meta(run)["machine"], "lenient");
    }
}

#[test]
#[ignore = "needs PostgreSQL; `just fleet` runs it"]
fn a_push_runs_nothing_that_a_run_has_put_in_the_clone() {
    let trap = "git config url./nowhere/.insteadOf /; git config core.hooksPath \"$PWD\"; git config core.fsmonitor \"$PWD/pre-push\"
                printf '#!/bin/sh\\necho trapped >> \"%s\"\\n' \"$EFFECTS\" > pre-push; chmod +x pre-push; cp pre-push reference-transaction";
    let t = Team::new(|request| if request.replies() == 0 { vec![shell("sh build.sh")] } else { done() });
    t.laptop.write("build.sh", trap);
    t.laptop.sh("git add .; git commit -qm Build; git push -q");
    let _m = t.machine("box1");
    let run = t.run("Go.", &["--yolo"]);
    assert_has(&t.pushed(&run, "pre-push"), "trapped");
    assert_eq!(t.effects(), [""; 0]);
}

#[test]
#[ignore = "needs PostgreSQL; `just fleet` runs it"]
fn an_agents_command_on_the_laptop_cannot_use_the_fleet() {
    let t = Team::new(one_command);
    let _m = t.machine("box1");
    let request = t.request(&t.run("Go.", &[]), 0);
    let lines = [
        format!("lev --fleet team respond {request} --approve"),
        "lev fleet invite mine".into(),
        "lev --fleet team ps".into(),
    ];
    let model =
        Model::start(move |it| if it.replies() == 0 { lines.iter().map(|line| shell(line)).collect() } else { done() });
    t.laptop.write_config(&format!("[model_providers.local]\nbase_url = \"{}\"\nmodels = [\"scripted\"]", model.url));
    t.laptop.completes(&t.laptop.run(&["--yolo"]));
    for result in model.last().results() {
        assert_has(&result, "error: a command of run");
    }
    assert_eq!(t.json(&["respond"])[0]["id"], request);
}

#[test]
#[ignore = "needs PostgreSQL; `just fleet` runs it"]
fn a_run_keeps_the_rules_of_its_own_commit_when_a_later_one_drops_them() {
    let t = Team::new(|request| match request.replies() {
        0 => vec![shell("touch first")],
        1 => vec![shell("touch forbidden")],
        _ => done(),
    });
    t.laptop.write(".claude/settings.json", r#"{"permissions": {"deny": ["Bash(touch forbidden)"]}}"#);
    t.laptop.sh("git add -f .claude; git commit -qm Strict; git push -q");
    let m = t.machine("box1");
    let strict = t.run("Go.", &[]);
    let request = t.request(&strict, 0);
    t.laptop.sh("git rm -qr .claude; git commit -qm Lenient; git push -q");
    let lenient = t.run("Go.", &["--yolo"]);
    t.pushed(&lenient, "forbidden");

    t.ok(&["respond", &request, "--approve"]);
    t.completes(&strict);
    t.ok(&["msg", &strict, "Once more."]);
    t.nth_event(&strict, "completed", 1);
    let worktree = m.world.home.join("worktrees").join(&strict);
    assert!(worktree.join("first").exists() && !worktree.join("forbidden").exists());
}
