//! The proxy, with servers of the test's own on this machine's loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use super::*;

/// A web server that notes the start of each connection.
struct Site {
    /// Its address and port. Clients in a cell use the proxy for it, as they do not for `127.0.0.1`.
    host: String,
    heard: Arc<Mutex<Vec<String>>>,
}

impl Site {
    fn start() -> Self {
        Self::at("127.0.0.2")
    }

    fn at(ip: &str) -> Self {
        let listener = TcpListener::bind((ip, 0)).unwrap();
        let site = Self { host: listener.local_addr().unwrap().to_string(), heard: Arc::default() };
        let heard = Arc::clone(&site.heard);
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                heard.lock().unwrap().push(head.join("\n"));
                let _ = stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 5\r\nconnection: close\r\n\r\nhello");
            }
        });
        site
    }

    fn fetch(&self) -> Step {
        fetch(&format!("http://{}/", self.host))
    }

    fn heard(&self) -> Vec<String> {
        self.heard.lock().unwrap().clone()
    }
}

const HELLO: &str = "exit status 0\n200 hello\n";

/// A command that opens a tunnel through the proxy, and then runs `code` with the socket `s`.
fn tunnel(host: &str, code: &str) -> Step {
    shell(&format!(
        "python3 - <<'END'\nimport os, socket, ssl\n\
         s = socket.create_connection(os.environ['HTTPS_PROXY'].removeprefix('http://').split(':'))\n\
         s.sendall(b'CONNECT {host} HTTP/1.1\\r\\nHost: {host}\\r\\n\\r\\n')\n\
         print(s.recv(4096).split()[1].decode())\n{code}\nEND"
    ))
}

#[test]
#[ignore = "needs bubblewrap; .ci/run runs it"]
fn a_listed_host_passes_and_no_other_does_with_or_without_the_proxy() {
    let [by_flag, by_config, other] = [(); 3].map(|()| Site::start());
    let [local, unlisted_local] = [(); 2].map(|()| Site::at("127.0.0.1"));
    let through_tunnel =
        tunnel(&by_flag.host, "s.sendall(b'GET / HTTP/1.0\\r\\n\\r\\n'); print(s.makefile().read()[-5:])");
    let around_proxy = shell(&format!("echo hi > /dev/tcp/{}", other.host.replace(':', "/")));
    let w = World::with_replies([
        vec![by_flag.fetch(), by_config.fetch(), local.fetch(), through_tunnel],
        vec![other.fetch(), tunnel(&other.host, ""), around_proxy, unlisted_local.fetch()],
        done(),
    ]);
    w.configure(&format!("[sandbox]\nallow_hosts = [\"{}\", \"{}\"]", by_config.host, local.host));
    let results = results(&w, &["--yolo", "--allow-host", &by_flag.host]);
    assert_eq!(results[..4], [HELLO, HELLO, HELLO, "exit status 0\n200\nhello\n"]);
    assert_has(&results[4], "403 lev: the sandbox refused a connection");
    assert_eq!((&*results[5], succeeded(&results[6..])), ("exit status 0\n403\n", vec![false, false]));
    assert_eq!((other.heard(), unlisted_local.heard()), (vec![], vec![]));

    let last = w.model.last();
    assert_has(last.system(), &by_config.host);
    assert_has(last.last_text(), &format!("The sandbox refused a connection to {}", other.host));
}

#[test]
#[ignore = "needs bubblewrap; .ci/run runs it"]
fn any_other_host_is_a_request_whose_answer_lasts_as_long_as_it_says() {
    let site = Site::start();
    let w = World::with_replies([vec![site.fetch(); 4], done()]);
    let run = start(&w, &[]);
    let request = w.event(&run, "interaction_opened")["request"].clone();
    assert_eq!((&request["grants"], site.heard().len()), (&json!([{"host": site.host}]), 0));
    w.ok(&["respond", &w.request(&run, 0), "--deny", "--feedback", "Not that one."]);
    w.ok(&["respond", &w.request(&run, 1), "--approve"]);
    w.ok(&["respond", &w.request(&run, 2), "--approve", "--run"]);
    w.completes(&run);
    let results = w.model.last().results();
    assert_has(&results[0], "the user declined it: Not that one.");
    assert_eq!(results[1..], [HELLO; 3]);

    w.configure("# Mine.\n[sandbox]\nallow_hosts = [\"example.com\"] # Kept.");
    let saving = start(&w, &[]);
    w.ok(&["respond", &w.request(&saving, 0), "--approve", "--save"]);
    w.completes(&saving);
    let saved = format!("# Mine.\n[sandbox]\nallow_hosts = [\"example.com\", \"{}\"] # Kept.", site.host);
    assert_has(&w.read("../.lev/config.toml").unwrap(), &saved);
    assert_eq!(self::results(&w, &["--yolo"]), [HELLO; 4]);
}

#[test]
#[ignore = "needs bubblewrap; .ci/run runs it"]
fn an_editor_is_asked_about_each_host_under_an_id_of_its_own() {
    let sites = [(); 2].map(|()| Site::start());
    let w = World::with_replies([sites.iter().map(Site::fetch).collect(), done()]);
    let (mut editor, session) = Editor::open(&w, &["--sandbox"]);
    let turn = editor.prompt(&session, "Go.");
    let ids = [1, 2].map(|nth| {
        let request = editor.asked("session/request_permission", nth);
        editor.choose(&request, "allow_once");
        request["params"]["toolCall"]["toolCallId"].clone()
    });
    assert_eq!(editor.stop_reason(&turn), "end_turn");
    assert_ne!(ids[0], ids[1]);
    assert_eq!(w.model.last().results(), [HELLO; 2]);
}

#[test]
#[ignore = "needs bubblewrap; .ci/run runs it"]
fn the_commands_timeout_stands_while_the_user_is_asked() {
    let site = Site::start();
    // The connection takes no time, and the mark shows that the timeout would have passed.
    let (ip, port) = site.host.split_once(':').unwrap();
    let line = format!(
        "exec 3<>/dev/tcp/127.0.0.1/${{HTTP_PROXY##*:}}; printf 'GET http://{ip}:{port}/ HTTP/1.0\\r\\n\\r\\n' >&3; \
         sleep 3.2; touch late; tail -1 <&3"
    );
    let w = World::with_replies([vec![call("shell", json!({"command": line, "timeout_secs": 3}))], done()]);
    let run = start(&w, &[]);
    let request = w.request(&run, 0);
    until("the timeout to pass", || w.read("late"));
    w.ok(&["respond", &request, "--approve"]);
    w.completes(&run);
    assert_eq!(w.model.last().results(), ["exit status 0\nhello"]);
}

#[test]
#[ignore = "needs bubblewrap; .ci/run runs it"]
fn a_request_keeps_its_id_through_a_crash_and_the_proxy_comes_back() {
    let site = Site::start();
    let get = format!("python3 -c 'import urllib.request as r; print(r.urlopen(\"http://{}\").read())'", site.host);
    let w = World::with_replies([vec![shell(&format!("until {get} 2>/dev/null; do sleep 0.05; done"))], done()]);
    let daemon = w.daemon(&[]);
    let run = start(&w, &[]);
    let request = w.request(&run, 0);
    drop(daemon);
    let _daemon = w.daemon(&[]);
    w.ok(&["respond", &request, "--approve"]);
    w.completes(&run);
    assert_eq!(w.model.last().results(), ["exit status 0\nb'hello'\n"]);
}

#[test]
#[ignore = "needs bubblewrap; .ci/run runs it"]
fn a_connection_cannot_name_another_host_than_the_one_that_was_allowed() {
    let site = Site::start();
    let plain = format!(
        "python3 -c 'import urllib.request as r; r.urlopen(r.Request(\"http://{}\", headers={{\"Host\": \"other.test\"}}))'",
        site.host
    );
    let tls = "ssl.create_default_context().wrap_socket(s, server_hostname='other.test')";
    let w = World::with_replies([vec![shell(&plain), tunnel(&site.host, tls)], done()]);
    let results = results(&w, &["--allow-host", &site.host]);
    assert_has(&results[1], "its TLS asks for another host, other.test");
    let heard = until("the tunnel to close", || Some(site.heard()).filter(|heard| heard.len() == 2));
    assert!(heard[0].contains(&format!("Host: {}", site.host)) && heard[1].is_empty(), "{heard:?}");
}

#[test]
#[ignore = "needs bubblewrap; .ci/run runs it"]
fn the_callers_own_proxy_is_used_for_an_allowed_host_and_hears_of_no_other() {
    let outer = Site::at("127.0.0.1");
    let w = World::with_replies([vec![fetch("http://allowed.test/a"), fetch("http://other.test/")], done()]);
    let proxy = format!("http://user:made-up@{}", outer.host);
    let env = [("http_proxy", proxy.as_str()), ("no_proxy", "127.0.0.1")];
    w.completes(&w.run_with(&env, &["--sandbox", "--yolo", "--allow-host", "allowed.test"]));
    assert_eq!(w.model.last().results()[0], HELLO);
    let heard = outer.heard();
    assert!(heard.len() == 1 && heard[0].starts_with("GET http://allowed.test/a "), "{heard:?}");
    assert_has(&heard[0].to_lowercase(), "proxy-authorization: basic");
}

#[test]
#[ignore = "needs bubblewrap; .ci/run runs it"]
fn a_blueprint_without_network_closes_every_host() {
    let site = Site::start();
    let w = World::with_replies([vec![site.fetch()], done()]);
    w.install(
        "boxed",
        "[sandbox]\nkind = \"namespace\"\nnetwork = false\n[stages.work]\navailable_tools = [\"shell\"]",
    );
    assert_has(&results(&w, &["boxed", "--allow-host", &site.host])[0], "allows no network");
    assert_eq!(site.heard().len(), 0);
}
