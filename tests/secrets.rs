//! What looks secret stays out of confined commands, the journal and the model's sight.

use crate::harness::*;

const TOKEN: &str = "made-up-0123456789";

fn holders_of_the_token(w: &World) -> String {
    finish(w.program("grep", &["-rl", TOKEN, w.home.to_str().unwrap()])).out
}

#[test]
fn a_confined_command_gets_only_the_secrets_that_are_listed() {
    let w = World::with_replies([vec![shell("env > seen")], done()]);
    w.configure("[security]\nallow_env_vars = [\"LISTED_TOKEN\"]");
    let names = ["DEPLOY_TOKEN", "LISTED_TOKEN", "GC_SESSION_KEY", "BEADS_TOKEN", "ROOM"];
    w.completes(&w.run_with(&names.map(|name| (name, TOKEN)), &["--sandbox"]));
    let seen = w.read("seen").unwrap();
    assert_eq!(names.map(|name| seen.contains(&format!("{name}={TOKEN}"))), [false, true, true, true, true]);
}

#[test]
fn a_value_is_masked_in_every_kind_of_result_and_never_written_back() {
    let w = World::with_replies([
        vec![
            shell("echo $DEPLOY_TOKEN; seq 100000; echo $DEPLOY_TOKEN"),
            call("read_file", json!({"path": "settings"})),
            call("grep", json!({"pattern": "token ="})),
            call("write_file", json!({"path": "settings", "content": "token = [masked: DEPLOY_TOKEN]\n"})),
            call("edit_file", json!({"path": "settings", "old_str": "a = 1", "new_str": "a = 2"})),
        ],
        done(),
    ]);
    w.write("settings", format!("a = 1\ntoken = {TOKEN}\n"));
    w.write("AGENTS.md", format!("Deploy with {TOKEN}."));
    w.completes(&w.run_with(&[("DEPLOY_TOKEN", TOKEN)], &["--yolo"]));
    let results = w.model.last().results();
    for result in &results[..3] {
        assert_has(result, "[masked: DEPLOY_TOKEN]");
    }
    assert_has(&results[3], "nothing was written");
    assert_eq!(w.read("settings").unwrap(), format!("a = 2\ntoken = {TOKEN}\n"));
    assert!(!w.model.last().raw.contains(TOKEN));
    // The restore points hold copies of the project's own files, as they are.
    assert!(holders_of_the_token(&w).lines().all(|file| file.contains("restore.db")));
    w.ok(&["prune", "--older-than", "0s"]);
    assert_eq!(holders_of_the_token(&w), "");
}

#[test]
fn the_file_tools_ask_before_they_read_a_credential() {
    for flags in [&[][..], &["--sandbox"]] {
        let grep = call("grep", json!({"pattern": "made-up"}));
        let w = World::with_replies([vec![grep, call("read_file", json!({"path": ".env"}))], done()]);
        w.write(".env", format!("KEY={TOKEN}"));
        w.write(".env.example", "KEY=made-up");
        let run = w.run(flags);
        let request = w.event(&run, "interaction_opened")["request"].clone();
        assert_eq!(request["caution"], ".env holds credentials");
        w.ok(&["respond", request["id"].as_str().unwrap(), "--deny"]);
        w.completes(&run);
        assert_has(&w.model.last().results()[0], ".env.example:1:KEY=made-up\n[1 file with credentials not searched");
        assert_eq!(holders_of_the_token(&w), "");
    }
}

#[test]
fn a_linked_dotenv_a_private_key_and_a_token_for_npm_ask_too_and_their_harmless_twins_do_not() {
    let names = [".env", "tls.pem", "a/.npmrc", "ca.pem", "b/.npmrc"];
    let reads = names.map(|name| call("read_file", json!({"path": name})));
    let w = World::with_replies([reads.into(), done()]);
    w.write("local.conf", format!("KEY={TOKEN}"));
    std::os::unix::fs::symlink("local.conf", w.work.join(".env")).unwrap();
    w.write("tls.pem", format!("-----BEGIN CERTIFICATE-----\n-----BEGIN EC PRIVATE KEY-----\n{TOKEN}"));
    w.write("a/.npmrc", format!("//example.com/:_authToken={TOKEN}"));
    w.write("ca.pem", "-----BEGIN CERTIFICATE-----");
    w.write("b/.npmrc", "//example.com/:_authToken=${NPM_TOKEN}");
    let results = w.results_of(&["--yolo"]);
    let refused: Vec<bool> = results.iter().map(|result| result.contains("holds credentials")).collect();
    assert_eq!(refused, [true, true, true, false, false]);
    assert_eq!(holders_of_the_token(&w), "");
}

#[test]
fn an_edit_of_a_credential_puts_none_of_the_rest_in_the_journal() {
    let edit = call("edit_file", json!({"path": ".env", "old_str": "DEBUG=0", "new_str": "DEBUG=1"}));
    let w = World::with_replies([vec![edit], done()]);
    w.write(".env", format!("DEBUG=0\nKEY={TOKEN}"));
    assert_has(&w.results_of(&["--yolo"])[0], "made 1 replacement");
    assert_eq!(holders_of_the_token(&w), "");
}

#[test]
fn a_run_that_works_in_the_home_folder_asks_before_it_reads_the_keys_there() {
    let w = World::with_replies([vec![call("read_file", json!({"path": ".aws/credentials"}))], done()]);
    w.write("../.aws/credentials", TOKEN);
    let results = w.results_of(&["--yolo", "--workdir", w.root.to_str().unwrap()]);
    assert_has(&results[0], "[denied] .aws/credentials holds credentials");
}
