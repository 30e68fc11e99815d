//! The pool of MCP servers, against real processes and sockets, and the `lev mcp` commands.

mod login;
mod offers;
mod turns;
mod variables;
mod versions;

use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::time::Duration;

use lev_process::Supervisors;
use lev_protocol::{CallResult, CallStatus, Env, Home, McpServer, RunId};
use lev_tools::mcp::{McpCall, McpLimits, McpPool, McpTarget};

use crate::harness::mcp::*;
use crate::harness::*;

fn world() -> World {
    World::new(|_| vec![])
}

fn supervisors() -> Arc<Supervisors> {
    Arc::new(Supervisors::new(env!("CARGO_BIN_EXE_lev").into(), "/none".into(), Default::default))
}

fn pool() -> McpPool {
    McpPool::new(supervisors(), McpLimits::default())
}

fn run_id(number: u64) -> RunId {
    RunId::new("test", 0, number)
}

fn target_in(w: &World, workdir: &std::path::Path, mut server: Value) -> McpTarget {
    server["name"] = json!("s");
    let env = [("PATH", "/usr/bin:/bin"), ("SECRET", "the caller's")].map(|(name, text)| (name.into(), text.into()));
    let server: McpServer = serde_json::from_value(server).unwrap();
    McpTarget::trusted(&server, workdir.to_owned(), &Env(env.into()), Default::default(), &Home::at(&w.home))
}

fn target(w: &World, server: Value) -> McpTarget {
    target_in(w, &w.work, server)
}

/// The server `s` of [`scripted_server`].
fn scripted(w: &World, arms: &str) -> McpTarget {
    scripted_server(w, "s", arms);
    target(w, json!({"command": "sh", "args": [w.root.join("s.sh")]}))
}

/// Runs the agent to its end with this environment, and returns the warnings that `lev run` printed.
fn warnings_of(w: &World, env: &[(&str, &str)], flags: &[&str]) -> String {
    let ran = w.lev_with(env, &[&["run", "-t", "Go.", "--wait"], flags].concat());
    assert_eq!(ran.code, Some(0), "{}", ran.err);
    ran.err
}

/// The files in the home that hold these words.
fn files_with(w: &World, words: &str) -> String {
    finish(w.program("grep", &["-rl", words, w.home.to_str().unwrap()])).out
}

fn stdio(w: &World) -> McpTarget {
    target(w, json!({"command": stdio_server(w)}))
}

fn noted(w: &World, suffix: &str) -> String {
    w.read(format!("{}.{suffix}", stdio_server(w).display())).unwrap_or_default()
}

fn pids(w: &World, suffix: &str) -> Vec<u32> {
    noted(w, suffix).lines().map(|pid| pid.parse().unwrap()).collect()
}

fn ends(pid: u32) {
    until("the process to end", || (!is_alive(pid)).then_some(()));
}

fn sendable<T: Send>(future: T) -> T {
    future
}

async fn call_until(
    pool: &McpPool,
    target: &McpTarget,
    name: &str,
    text: &str,
    stop: impl Future<Output = ()> + Send,
) -> CallResult {
    let arguments = [("text".to_owned(), json!(text))].into_iter().collect();
    let call = McpCall { run: run_id(1), tool: name.to_owned(), arguments, has_called_before: false };
    let spill = tempfile::tempdir().unwrap();
    let capture = lev_tools::Capture::new(1000, spill.path().join("spill"), Default::default());
    let call = sendable(pool.call(target, call, capture, stop));
    tokio::time::timeout(DEADLINE, call).await.unwrap()
}

async fn call(pool: &McpPool, target: &McpTarget, name: &str, text: &str) -> CallResult {
    call_until(pool, target, name, text, std::future::pending()).await
}

async fn names(pool: &McpPool, target: &McpTarget) -> Vec<String> {
    sendable(pool.offer(target)).await.unwrap().tools.iter().map(|tool| tool.name.clone()).collect()
}

async fn failure(pool: &McpPool, target: &McpTarget) -> String {
    pool.offer(target).await.err().expect("the server works")
}

#[tokio::test]
async fn equal_definitions_share_one_process() {
    let w = world();
    let pool = pool();
    let target = stdio(&w);
    let (listed, echoed) = tokio::join!(names(&pool, &target), call(&pool, &target, "echo", "a \"b\" é"));
    assert_eq!(listed, ["s__die", "s__echo", "s__fail", "s__hang", "s__secret"]);
    assert_eq!(echoed, CallResult::completed("a \"b\" é"));
    assert_eq!(call(&pool, &target, "fail", "").await, CallResult::failed("it went wrong"));
    assert_has(&call(&pool, &target, "echo", &"x".repeat(5000)).await.text, "4000 bytes were cut");
    assert_eq!(pids(&w, "starts").len(), 1);
    names(&pool, &target_in(&w, &w.root, json!({"command": stdio_server(&w)}))).await;
    assert_eq!(pids(&w, "starts").len(), 2);
    drop(pool);
    for pid in pids(&w, "starts") {
        ends(pid);
    }
}

#[tokio::test]
async fn a_server_gets_its_own_variables_and_not_the_callers_keys() {
    let w = world();
    let pool = pool();
    assert_eq!(call(&pool, &stdio(&w), "secret", "").await, CallResult::completed("[no content]"));
    let own = target(&w, json!({"command": stdio_server(&w), "env": {"SECRET": "its own"}}));
    assert_eq!(call(&pool, &own, "secret", "").await, CallResult::completed("its own"));
}

#[tokio::test]
async fn an_idle_server_stops_and_the_next_call_starts_it() {
    let w = world();
    let pool = McpPool::new(supervisors(), McpLimits { idle_time: Duration::from_millis(100), ..McpLimits::default() });
    names(&pool, &stdio(&w)).await;
    ends(pids(&w, "starts")[0]);
    assert_eq!(call(&pool, &stdio(&w), "echo", "again").await, CallResult::completed("again"));
    assert_eq!(pids(&w, "starts").len(), 2);
}

#[tokio::test]
async fn a_call_that_kills_its_server_is_not_sent_again() {
    let w = world();
    let pool = pool();
    let why = "the MCP server `s` gave no result: it exited with status 3";
    assert_eq!(call(&pool, &stdio(&w), "die", "").await, CallResult::new(CallStatus::OutcomeUnknown, why));
    assert_eq!(call(&pool, &stdio(&w), "echo", "back").await, CallResult::completed("back"));
    assert_eq!((noted(&w, "requests").matches("\"die\"").count(), pids(&w, "starts").len()), (1, 2));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_cancel_reaches_the_server_whose_children_are_untraced_and_end_with_it() {
    let w = world();
    let supervisors = supervisors();
    let pool = McpPool::new(Arc::clone(&supervisors), McpLimits::default());
    let hangs = format!("{}.hangs", stdio_server(&w).display());
    let hanging = tokio::task::spawn_blocking(move || {
        until("the call", || std::fs::read_to_string(&hangs).ok().filter(|pids| !pids.is_empty()))
    });
    let result = call_until(&pool, &stdio(&w), "hang", "", async { drop(hanging.await) }).await;
    assert_eq!(result.status, CallStatus::Cancelled);
    until("the cancellation", || noted(&w, "requests").contains("notifications/cancelled").then_some(()));
    let child = pids(&w, "hangs")[0];
    assert!(supervisors.run_of(child).is_err());
    assert_eq!(supervisors.run_of(std::process::id()).unwrap(), None);
    drop(pool);
    ends(child);
}

#[tokio::test]
async fn a_server_that_cannot_be_used_is_named_with_the_cause() {
    let w = world();
    let pool = pool();
    // Bound and not listening, so that it refuses and no other test can take it.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = format!("http://me:hunter2@{}/?key=hunter2", closed.local_addr().unwrap());
    // It reads first. A server that is gone before lev has written has refused no version, and gets no second start.
    let line = "read request; echo >> tries; echo $K >&2; exit 7";
    let exits = json!({"command": "sh", "args": ["-c", line], "env": {"K": "hunter2"}});
    for (server, cause) in [
        (json!({}), "neither `command` nor `url`"),
        (json!({"transport": "sse", "url": url}), "the transport `sse` is not supported"),
        (json!({"command": "no-such-program"}), "cannot run `no-such-program`"),
        (exits.clone(), "it exited with status 7"),
        (exits, "it exited with status 7; its standard error ends with: [masked: K]"),
        (json!({"url": url}), "cannot connect"),
        (json!({"url": "hunter2"}), "`url` is not valid"),
        (json!({"url": url, "headers": {"K": "hunter2\n"}}), "header `k` is not valid"),
    ] {
        let warning = failure(&pool, &target(&w, server)).await;
        assert_has(&warning, cause);
        assert!(warning.contains("`s`") && !warning.contains("hunter2") && !warning.contains('\n'), "{warning}");
    }
    assert_eq!(w.read("tries").unwrap(), "\n\n", "one start for each version of the protocol");
}

#[tokio::test]
async fn a_slow_server_is_ended_and_costs_its_time_once() {
    let w = world();
    let pool = pool();
    let line = "echo $$ >> pid; echo downloading >&2; exec sleep 600";
    let slow = target(&w, json!({"command": "sh", "args": ["-c", line], "startup_timeout_sec": 2}));
    for _ in 0..2 {
        let warning = failure(&pool, &slow).await;
        assert_has(&warning, "within 2 s; raise its `startup_timeout_sec`");
        assert_has(&warning, "ends with: downloading");
    }
    assert_eq!(w.read("pid").unwrap().lines().count(), 1);
    ends(w.pid());
}

#[tokio::test]
async fn standard_error_is_shown_bounded_masked_and_inert() {
    let w = world();
    let line = r#"seq 100000 >&2; printf 'bad %s\033[2J\n' "$1" >&2; exit 1"#;
    let server = json!({"command": "sh", "args": ["-c", line, "--api-key", "made-up"]});
    let warning = failure(&pool(), &target(&w, server)).await;
    assert_has(&warning, "99999 | 100000 | bad [masked: --api-key]");
    assert!(warning.len() < 400 && !warning.contains('\x1b'), "{warning}");
}

#[tokio::test]
async fn progress_extends_the_limit_of_a_call() {
    let w = world();
    let pool = McpPool::new(supervisors(), McpLimits { silent_time: Duration::from_secs(2), ..McpLimits::default() });
    let arms = r#"*'"name":"slow"'*)
        token=${line#*'"progressToken":'}
        note='{"jsonrpc":"2.0","method":"notifications/progress","params":{"progressToken":%s,"progress":%s}}\n'
        for step in $(seq 12); do printf "$note" "${token%%[,\}]*}" $step; sleep 0.2; done
        text finished false ;;"#;
    let server = scripted(&w, arms);
    let (slow, silent) = tokio::join!(call(&pool, &server, "slow", ""), call(&pool, &server, "hang", ""));
    assert_eq!(slow, CallResult::completed("finished"));
    assert_has(&silent.text, "outcome unknown: the MCP server `s` gave no result: it reported no progress for 2 s");
    until("the cancellation", || w.read("../s.sh.requests").filter(|lines| lines.contains("notifications/cancelled")));
}

#[tokio::test]
async fn an_http_server_gets_its_headers_and_no_call_twice() {
    let w = world();
    let pool = pool();
    let (url, requests) = recorded_http_server();
    assert_eq!(names(&pool, &target(&w, json!({"url": http_server()}))).await, ["s__echo"]);
    let server = json!({"url": url, "headers": {"Authorization": "Bearer k"}});
    let target = target(&w, server.clone());
    let count = |words: &str| requests.lock().unwrap().iter().filter(|request| request.contains(words)).count();
    assert_has(&call(&pool, &target, "image", "").await.text, "[not shown: image, image/png: models take only");
    names(&pool, &target_in(&w, &w.root, server)).await;
    assert_eq!(count("\"initialize\""), 1);
    assert_eq!(call(&pool, &target, "die", "").await.status, CallStatus::OutcomeUnknown);
    for tool in ["expire", "forget"] {
        assert_has(&call(&pool, &target, tool, "").await.text, "the call did not run");
    }
    assert_eq!(call(&pool, &target, "echo", "hello").await, CallResult::completed("hello"));
    assert_eq!((count("\"die\""), count("\"expire\""), count("\"initialize\"")), (1, 1, 4));
    assert!(requests.lock().unwrap().iter().all(|request| request.contains("authorization: Bearer k")));
}

#[test]
fn the_commands_keep_the_rest_of_the_config_and_show_no_values() {
    let w = world();
    let link = w.home.join("config.toml");
    let file = w.root.join("dotfile.toml");
    let original = "\u{feff}# mine\r\n[limits]\r\nx   = 1 # why\r\n# the end\r\n";
    std::fs::write(&file, original).unwrap();
    std::fs::remove_file(&link).unwrap();
    std::os::unix::fs::symlink("../dotfile.toml", &link).unwrap();
    w.ok(&["mcp", "add", "a", "--env", "K=hunter2=", "--", "npx", "-y", "x"]);
    w.ok(&["mcp", "add", "b", "--url", "https://me:hunter2@x.test/hunter2", "--header", "Key: hunter2"]);
    w.ok(&["mcp", "add", "c", "--command", "npx", "--arg", "-y"]);
    assert_has(&w.read(&file).unwrap(), "# the end\r\n\r\n[[mcp_servers]]\r\nname = \"a\"\r\ncommand = \"npx\"\r\n");
    let rows = "a  stdio  npx -y x (env: K)\nb  http   https://x.test (headers: Key)\nc  stdio  npx -y\n";
    assert_eq!(w.ok(&["mcp", "list"]), rows);
    let listed = w.json(&["mcp", "list"]);
    assert!(listed[0]["env"] == json!(["K"]) && !listed.to_string().contains("hunter2"));
    w.lev(&["mcp", "add", "a", "--", "x"]).failed_with(1, "already an MCP server named `a`");
    w.lev(&["mcp", "remove", "z"]).failed_with(1, "no MCP server named `z`");
    w.lev(&["mcp", "add", "z", "--env", "hunter2", "--", "x"]).failed_with(2, "--env takes NAME=VALUE");
    for name in ["b", "a", "c"] {
        w.ok(&["mcp", "remove", name]);
    }
    assert_eq!(w.read(&file).unwrap().trim_end(), original.trim_end());
    assert!(link.is_symlink() && file.metadata().unwrap().permissions().mode() & 0o777 == 0o600);
}

#[test]
fn the_test_command_shows_the_version_and_tools_or_the_cause() {
    let w = world();
    w.ok(&["mcp", "add", "good", "--startup-timeout-sec", "20", "--", stdio_server(&w).to_str().unwrap()]);
    w.ok(&["mcp", "add", "bad", "--", "sh", "-c", "echo no such module >&2; exit 1"]);
    assert_has(&w.read(w.home.join("config.toml")).unwrap(), "startup_timeout_sec = 20");
    let shown = w.ok(&["mcp", "test", "good"]);
    assert_has(&shown, "sh 1, MCP 2025-06-18, 5 tools\n");
    assert_has(&shown, "good__echo    The echo tool.\n");
    ends(pids(&w, "starts")[0]);
    w.lev(&["mcp", "test", "bad"]).failed_with(1, "status 1; its standard error ends with: no such module");
    w.lev(&["mcp", "test", "z"]).failed_with(1, "no MCP server named `z`");
    w.lev(&["mcp", "login", "good"]).failed_with(1, "only a server with a `url` has a login");
}

#[test]
fn the_commands_take_a_missing_or_inline_list_and_leave_a_broken_config_alone() {
    let w = world();
    let config = w.home.join("config.toml");
    std::fs::remove_dir_all(&w.home).unwrap();
    assert_eq!(w.json(&["mcp", "list"]), json!([]));
    w.ok(&["mcp", "add", "a", "--", "x"]);
    assert_eq!(w.read(&config).unwrap(), "[[mcp_servers]]\nname = \"a\"\ncommand = \"x\"\n");
    w.write_config("mcp_servers = [{ name = \"a\", command = \"x\" }]\n");
    w.ok(&["mcp", "add", "b", "--", "y"]);
    w.ok(&["mcp", "remove", "a"]);
    assert_eq!(w.ok(&["mcp", "list"]), "b  stdio  y\n");
    for broken in ["key = \"hunter2", "mcp_servers = \"hunter2\""] {
        w.write_config(broken);
        let ran = w.lev(&["mcp", "add", "a", "--", "x"]);
        ran.failed_with(1, "config.toml:1");
        assert!(!ran.err.contains("hunter2") && w.read(&config).unwrap() == broken);
    }
}
