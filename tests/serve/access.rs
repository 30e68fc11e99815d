//! Tokens, and what each caller can reach.

use std::os::unix::fs::{PermissionsExt, symlink};

use super::*;

#[test]
fn with_no_token_given_one_is_made_in_a_private_file() {
    let w = World::with_replies([done()]);
    let s = serve_with(&w, &[], &[]);
    let file = w.home.join("serve.token");
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let token = w.read(&file).unwrap().trim().to_owned();
    for wrong in ["", TOKEN, &token[1..]] {
        s.with_token(wrong).chat("t", "Go.").refused(401, "unauthorized");
    }
    assert_eq!(s.with_token("").get("/health").json()["status"], "ok");
    assert_eq!(serve_with(&w, &[], &[]).with_token(&token).get("/threads").json(), json!({"threads": []}));
    std::fs::set_permissions(&file, PermissionsExt::from_mode(0o644)).unwrap();
    w.lev(&["serve", "--port", "0"]).failed_with(1, "other users have access");
}

#[test]
fn a_faulty_serve_table_stops_the_server_and_shows_no_token() {
    let w = World::with_replies([done()]);
    for (table, complaint) in [
        ("[serve]\naproval = 1", "config.toml:2: unknown key `serve.aproval`"),
        ("[[serve.tokens]]\nname = \"a\"\ntoken = \"s3cret\"\nrole = []", "unknown key `serve.tokens"),
        ("[serve]\ntokens = [\"s3cret\"]", "config.toml:2"),
        ("[[serve.tokens]]\nname = \"a\"\ntoken = s3cret", "config.toml:3"),
        ("[[serve.tokens]]\nname = \"a\"", "needs one string"),
        ("[[serve.tokens]]\nname = \"a\"\ntoken_env = \"s3cret\"", "is not set"),
        ("[serve]\ntokens = [{name = \"a\", token = \"s3cret\"}, {name = \"b\", token = \"s3cret\"}]", "same token"),
        ("[serve.approvals]\nshell = []", "lists no role"),
        ("[serve.approvals]\nshel = [\"a\"]", "did you mean `shell`"),
        ("[serve]\nallowed_origins = [\"*\"]", "is not an origin"),
        ("[serve]\nlease_secs = 0", "it must be"),
    ] {
        w.configure(table);
        let ran = w.lev(&["serve", "--port", "0"]);
        ran.failed_with(1, complaint);
        assert!(!ran.err.contains("s3cret"), "{}", ran.err);
    }
}

#[test]
fn a_caller_reaches_only_its_own_threads() {
    let w = World::with_replies([vec![write("out.txt")], done()]);
    w.configure(PEOPLE);
    let s = serve(&w, &[]);
    let ann = s.with_token("ann-token");
    let bob = s.with_token("bob-token");
    let id = ann.park("t");
    for path in ["/threads/t/messages", "/threads/t/approvals", "/v1/sessions/t", "/v1/sessions/t/events"] {
        bob.get(path).refused(404, "thread_not_found");
    }
    let body = json!({"threadId": "t", "runId": "r", "messages": [{"id": "u", "role": "user", "content": "Mine."}]});
    for path in ["/v1/runs", "/v1/runs/t/messages", "/v1/sessions/t/stop", "/v1/sessions/t/compact", "/agui"] {
        bob.post(path, body.clone()).refused(404, "thread_not_found");
    }
    bob.chat("t", "Mine.").refused(404, "thread_not_found");
    bob.send("DELETE", "/threads/t", &[], "").refused(404, "thread_not_found");
    bob.decide("t", &id, "approve").refused(404, "approval_not_found");
    assert_eq!(bob.get("/threads").json(), json!({"threads": []}));
    assert_eq!(bob.get("/approvals").json(), json!({"approvals": []}));
    assert_eq!(a2a::rpc(&bob, "GetTask", json!({"id": "t:1"})).json()["error"]["code"], -32001);
    assert_eq!(a2a::rpc(&bob, "ListTasks", json!({"contextId": "t"})).json()["result"]["totalSize"], 0);
    for path in ["/runs", "/runs/c", "/events", "/metrics"] {
        bob.get(path).refused(403, "forbidden");
    }
    // An operator reads, and neither speaks nor decides for the owner.
    assert_eq!(s.said("t"), ["Go."]);
    s.post("/v1/runs/t/messages", body).refused(403, "forbidden");
    s.decide("t", &id, "approve").refused(403, "not_an_approver");
    assert_eq!(w.read("out.txt"), None);
}

#[test]
fn a_thread_does_not_keep_rights_that_the_server_no_longer_gives() {
    let w = World::with_replies([done()]);
    let loose = serve(&w, &["--yolo"]);
    let strict = serve(&w, &[]);
    loose.chat("loose", "Go.").rest();
    strict.chat("strict", "Go.").rest();
    strict.chat("loose", "Again.").refused(409, "rights_changed");
    assert_eq!(loose.chat("strict", "Again.").last()["status"], "ok");
    serve(&w, &["--agent", "researcher"]).chat("strict", "Again.").refused(409, "rights_changed");
    w.configure("[serve.approvals]\nshell = [\"release\"]");
    serve(&w, &["--yolo"]).chat("loose", "Again.").refused(409, "rights_changed");
}

#[test]
fn tools_see_the_servers_environment_without_its_tokens() {
    let w = World::with_replies([vec![shell("env")], done()]);
    w.configure("[[serve.tokens]]\nname = \"ci\"\ntoken_env = \"OF_CI\"");
    let copy = format!("Bearer {TOKEN}");
    let env = [("LEV_API_TOKEN", TOKEN), ("OF_CI", "c1-word"), ("HEADER", &copy), ("COLOUR", "teal")];
    let s = serve_with(&w, &env, &["--yolo"]);
    s.with_token("c1-word").chat("t", "Go.").rest();
    let of_process = w.read(format!("/proc/{}/environ", s.process.0.id())).unwrap();
    for seen in [&w.model.last().results()[0], &of_process, &w.ok(&["events", "--no-follow"])] {
        assert_has(seen, "COLOUR=teal");
        assert!(!seen.contains(TOKEN) && !seen.contains("c1-word"), "{seen}");
    }
}

#[test]
fn a_request_chooses_a_folder_inside_the_root_and_nothing_else() {
    let w = World::with_replies([vec![write("out.txt")], done()]);
    w.write("sub/agent.leviath", "[agent]\nname = \"planted\"\n[stages.work]");
    symlink(&w.root, w.work.join("link")).unwrap();
    w.write(".git/hooks/kept", "");
    let s = serve(&w, &[]);
    let chat = |workdir: &str| {
        let metadata = json!({"workdir": workdir, "yolo": true});
        s.post("/chat", json!({"thread_id": "t", "message": "Go.", "yolo": true, "metadata": metadata}))
    };
    for outside in ["..", "link", "missing", ".git/hooks", w.root.to_str().unwrap()] {
        chat(outside).refused(403, "workdir_not_allowed");
    }
    assert_eq!(chat("sub").last()["status"], "awaiting_approval");
    let run = &s.get("/runs").json()["items"][0];
    assert_eq!([&run["agent_name"], &run["workdir"]], ["coder", w.work.join("sub").to_str().unwrap()]);
}

#[test]
fn a_request_cannot_work_in_levs_home() {
    let mut w = World::with_replies([done()]);
    w.home = w.work.join("state");
    w.write("state/agents/kept", "");
    w.configure("");
    let body = json!({"message": "Go.", "metadata": {"workdir": "state/agents"}});
    serve(&w, &[]).post("/chat", body).refused(403, "workdir_not_allowed");
}

#[test]
fn only_known_hosts_and_origins_are_answered() {
    let w = World::with_replies([done()]);
    w.configure("[serve]\nallowed_hosts = [\"lev.test\"]\nallowed_origins = [\"https://app.test\"]");
    let s = serve(&w, &[]);
    let get = |header| s.send("GET", "/threads", &[header], "");
    for host in ["other.test", "localhost.other.test", "other.test@localhost", ""] {
        get(("host", host)).refused(403, "host_not_allowed");
    }
    for origin in ["https://other.test", "null", "http://app.test"] {
        let reply = get(("origin", origin));
        assert_eq!(reply.header("access-control-allow-origin"), None);
        reply.refused(403, "origin_not_allowed");
    }
    let asked = s.with_token("").send("OPTIONS", "/chat", &[("origin", "https://app.test")], "");
    assert_eq!((asked.status, asked.header("access-control-allow-origin")), (204, Some("https://app.test")));
    let card = s.send("GET", "/.well-known/agent-card.json", &[("host", "lev.test:81")], "").json();
    assert_eq!(card["supportedInterfaces"][0]["url"], "http://lev.test:81/a2a");
}
