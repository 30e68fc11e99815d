//! The pool of MCP servers, against real processes and sockets, and the `lev mcp` commands.

use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use lev_process::Supervisors;
use lev_protocol::{CallResult, CallStatus, Env, McpServer, McpTool};
use lev_tools::mcp::{McpPool, McpTarget};

use crate::harness::mcp::*;
use crate::harness::*;

fn world() -> World {
    World::new(|_| vec![])
}

fn supervisors() -> Arc<Supervisors> {
    Arc::new(Supervisors::new(env!("CARGO_BIN_EXE_lev").into(), "/none".into(), Default::default))
}

fn target(w: &World, server: Value) -> McpTarget {
    let mut server = server;
    server["name"] = json!("s");
    let env = [("PATH", "/usr/bin:/bin"), ("SECRET", "the caller's")].map(|(name, text)| (name.into(), text.into()));
    McpTarget {
        server: serde_json::from_value::<McpServer>(server).unwrap(),
        workdir: w.work.clone(),
        env: Env(env.into()),
    }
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
    let own_name = name.to_owned();
    let parameters = json!({});
    let tool =
        McpTool { name: format!("s__{name}"), server: "s".into(), own_name, description: String::new(), parameters };
    let arguments = [("text".to_owned(), json!(text))].into_iter().collect();
    let call = sendable(pool.call(
        target,
        &tool,
        arguments,
        lev_tools::Capture::new(1000, target.workdir.join("spill"), Default::default()),
        stop,
    ));
    tokio::time::timeout(DEADLINE, call).await.unwrap()
}

async fn call(pool: &McpPool, target: &McpTarget, name: &str, text: &str) -> CallResult {
    call_until(pool, target, name, text, std::future::pending()).await
}

async fn names(pool: &McpPool, target: &McpTarget) -> Vec<String> {
    sendable(pool.tools(target)).await.unwrap().into_iter().map(|tool| tool.name).collect()
}

#[tokio::test]
async fn equal_definitions_share_one_process() {
    let w = world();
    let pool = McpPool::new(supervisors());
    let target = stdio(&w);
    let (listed, echoed) = tokio::join!(names(&pool, &target), call(&pool, &target, "echo", "a \"b\" é"));
    assert_eq!(listed, ["s__die", "s__echo", "s__fail", "s__hang", "s__secret"]);
    assert_eq!(echoed, CallResult::completed("a \"b\" é"));
    assert_eq!(call(&pool, &target, "fail", "").await, CallResult::failed("it went wrong"));
    assert_has(&call(&pool, &target, "echo", &"x".repeat(5000)).await.text, "4000 bytes were cut");
    assert_eq!((w.read("spill").unwrap().len(), pids(&w, "starts").len()), (5000, 1));
    names(&pool, &McpTarget { workdir: w.root.clone(), ..target }).await;
    assert_eq!(pids(&w, "starts").len(), 2);
    drop(pool);
    for pid in pids(&w, "starts") {
        ends(pid);
    }
}

#[tokio::test]
async fn a_server_gets_its_own_variables_and_not_the_callers_keys() {
    let w = world();
    let pool = McpPool::new(supervisors());
    assert_eq!(call(&pool, &stdio(&w), "secret", "").await, CallResult::completed("[no content]"));
    let own = target(&w, json!({"command": stdio_server(&w), "env": {"SECRET": "its own"}}));
    assert_eq!(call(&pool, &own, "secret", "").await, CallResult::completed("its own"));
}

#[tokio::test]
async fn an_idle_server_stops_and_the_next_call_starts_it() {
    let w = world();
    let pool = McpPool::with_idle_time(supervisors(), Duration::from_millis(100));
    names(&pool, &stdio(&w)).await;
    ends(pids(&w, "starts")[0]);
    assert_eq!(call(&pool, &stdio(&w), "echo", "again").await, CallResult::completed("again"));
    assert_eq!(pids(&w, "starts").len(), 2);
}

#[tokio::test]
async fn a_call_that_kills_its_server_is_not_sent_again() {
    let w = world();
    let pool = McpPool::new(supervisors());
    let why = "the MCP server `s` gave no result: it exited with status 3";
    assert_eq!(call(&pool, &stdio(&w), "die", "").await, CallResult::new(CallStatus::OutcomeUnknown, why));
    assert_eq!(call(&pool, &stdio(&w), "echo", "back").await, CallResult::completed("back"));
    assert_eq!((noted(&w, "requests").matches("\"die\"").count(), pids(&w, "starts").len()), (1, 2));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_cancel_reaches_the_server_whose_children_are_untraced_and_end_with_it() {
    let w = world();
    let supervisors = supervisors();
    let pool = McpPool::new(Arc::clone(&supervisors));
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
    let pool = McpPool::new(supervisors());
    // Bound and not listening, so that it refuses and no other test can take it.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = format!("http://me:hunter2@{}/?key=hunter2", closed.local_addr().unwrap());
    let exits = json!({"command": "sh", "args": ["-c", "echo >> tries; echo $K >&2; exit 7"], "env": {"K": "hunter2"}});
    for (server, cause) in [
        (json!({}), "neither `command` nor `url`"),
        (json!({"transport": "sse", "url": url}), "the transport `sse` is not supported"),
        (json!({"command": "no-such-program"}), "cannot run `no-such-program`"),
        (exits.clone(), "it exited with status 7"),
        (exits, "it exited with status 7"),
        (json!({"url": url}), "cannot connect"),
        (json!({"url": "hunter2"}), "`url` is not valid"),
        (json!({"url": url, "headers": {"K": "hunter2\n"}}), "header `k` is not valid"),
    ] {
        let warning = pool.tools(&target(&w, server)).await.unwrap_err();
        assert_has(&warning, cause);
        assert!(warning.contains("`s`") && !warning.contains("hunter2") && !warning.contains('\n'), "{warning}");
    }
    assert_eq!(w.read("tries").unwrap(), "\n");
}

#[tokio::test]
async fn a_slow_server_is_ended_and_costs_its_time_once() {
    let w = world();
    let pool = McpPool::new(supervisors());
    let slow = target(&w, json!({"command": "sh", "args": ["-c", "echo $$ > pid; exec sleep 600"]}));
    assert_has(&pool.tools(&slow).await.unwrap_err(), "within 10 s");
    let began = Instant::now();
    assert_has(&pool.tools(&slow).await.unwrap_err(), "within 10 s");
    assert!(began.elapsed() < Duration::from_secs(5));
    ends(w.pid());
}

#[tokio::test]
async fn an_http_server_gets_its_headers_and_no_call_twice() {
    let w = world();
    let pool = McpPool::new(supervisors());
    let (url, requests) = recorded_http_server();
    assert_eq!(names(&pool, &target(&w, json!({"url": http_server()}))).await, ["s__echo"]);
    let target = target(&w, json!({"url": url, "headers": {"Authorization": "Bearer k"}}));
    let count = |words: &str| requests.lock().unwrap().iter().filter(|request| request.contains(words)).count();
    assert_eq!(call(&pool, &target, "image", "").await, CallResult::completed("[not shown: image, image/png]"));
    names(&pool, &McpTarget { workdir: w.root.clone(), ..target.clone() }).await;
    assert_eq!(count("\"initialize\""), 1);
    assert_eq!(call(&pool, &target, "die", "").await.status, CallStatus::OutcomeUnknown);
    assert_has(&call(&pool, &target, "expire", "").await.text, "the call did not run");
    assert_eq!(call(&pool, &target, "echo", "hello").await, CallResult::completed("hello"));
    assert_eq!((count("\"die\""), count("\"expire\"")), (1, 1));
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
