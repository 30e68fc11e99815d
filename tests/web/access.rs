//! Who gets in, and what a bad request gets.

use std::time::{Duration, SystemTime};

use super::*;

#[test]
fn a_request_that_is_forged_or_malformed_is_refused_and_changes_nothing() {
    let w = World::with_replies([vec![write("a")], done()]);
    let run = w.run(&[]);
    let request = w.request(&run, 0);
    let console = Console::start(&w, &[]);
    console.page("/", &request);
    let path = format!("/requests/{request}");
    let wrong_cookie = format!("{}x", console.cookie.split(';').next().unwrap());
    for (header, status, words) in [
        (("cookie", ""), 401, "not signed in"),
        (("cookie", &wrong_cookie), 401, "not signed in"),
        (("x-lev-key", ""), 403, "its key"),
        (("x-lev-key", "guess"), 403, "its key"),
        (("origin", ""), 403, "another site"),
        (("origin", "null"), 403, "another site"),
        (("origin", "http://127.0.0.1:1"), 403, "another site"),
        (("host", "elsewhere.test"), 421, "public_url"),
        (("content-type", "text/plain"), 400, FORM),
        (("content-length", "99999999"), 413, "8"),
    ] {
        refused(console.send("POST", &path, &[header], "answer=once"), status, words);
    }
    for body in ["", "answer=yes", "answer=once&answer=deny", "answer=once&choice=0", "choice=-1", "choice=0"] {
        assert_eq!(console.send("POST", &path, &[], body).status, 400, "{body}");
    }
    refused(console.post(&path[..path.len() - 1], &[("answer", "once")]), 404, "no such request");
    refused(console.send("PUT", &path, &[], "answer=once"), 405, "method");
    for (page, status) in [
        ("/runs?status=odd", 400),
        ("/runs?skip=-1", 400),
        ("/usage?days=0", 400),
        ("/runs/%ff", 400),
        ("/runs/none/changes/files", 404),
        (&format!("/runs/{run}/changes/files?turn=0"), 400),
        (&format!("/runs/{run}/entries/none/body"), 404),
        (&format!("/runs/{run}/entries/message-1/images/x"), 400),
        (&format!("/runs/{run}/changes/other/0/0"), 409),
        ("/../config.toml", 404),
    ] {
        let reply = console.send("GET", page, &[], "");
        assert_eq!(reply.status, status, "{page}");
        assert!(reply.text().starts_with("{\"error\":"), "{page}");
    }
    console.page(&format!("{path}?answer=once"), "Approve");
    assert_eq!((w.meta(&run)["status"].as_str(), w.read("a")), (Some("waiting_input"), None));

    // The same key is the same answer, and another is too late.
    for _ in 0..2 {
        console.post(&path, &[("answer", "once"), ("key", "first")]).json();
    }
    refused(console.post(&path, &[("answer", "deny"), ("key", "second")]), 409, "approved");
    w.completes(&run);
}

#[test]
fn nothing_of_the_runs_is_told_without_a_cookie_or_to_another_sites_page() {
    let w = World::with_replies([vec![say("A zebra.")]]);
    let run = w.run(&[]);
    let console = Console::start(&w, &[]);
    let page = format!("/runs/{run}");
    console.page(&page, "A zebra.");
    for path in
        ["/", "/runs", &page, &format!("{page}/changes/files"), "/new", "/schedules", "/usage", "/devices", "/status"]
    {
        for accept in ["text/html", "text/event-stream"] {
            let reply = console.send("GET", path, &[("cookie", ""), ("accept", accept)], "");
            assert_eq!(reply.status, 401);
            assert_has(reply.header("content-security-policy").unwrap(), "default-src 'none'");
            assert_has(reply.header("content-security-policy").unwrap(), "frame-ancestors 'none'");
            assert!(!reply.text().contains(&run));
        }
        let embedded = [("origin", ""), ("sec-fetch-site", "same-site"), ("sec-fetch-mode", "no-cors")];
        refused(console.send("GET", path, &embedded, ""), 403, "another site");
    }
    assert_eq!(console.send("GET", &page, &[], "").header("cache-control"), Some("no-store"));
}

#[test]
fn a_link_survives_a_preview_but_not_its_lifetime_or_a_revocation_and_no_secret_is_stored() {
    let w = World::with_replies([done()]);
    w.lev(&["web", "link"]).failed_with(1, "no console is running");
    let console = Console::start(&w, &[]);
    w.lev(&["web", "--port", "0"]).failed_with(1, "running already");
    assert_has(&w.ok(&["web"]), "/sign-in?token=");

    let token = || w.ok(&["web", "link"]).trim().rsplit('=').next().unwrap().to_owned();
    let redeem = |token: &str| console.send("POST", "/sign-in", &[("cookie", "")], &format!("token={token}")).status;
    let [previewed, old] = [token(), token()];
    let stored = w.sh(&format!("cd '{}/web'; find .; cat devices/*", w.home.display()));
    let cookie_secret = console.cookie.split(['.', ';']).nth(1).unwrap();
    assert!([&old, &console.key, cookie_secret].iter().all(|secret| !stored.contains(*secret)), "{stored}");

    console.page(&format!("/sign-in?token={previewed}"), "Sign in");
    assert_eq!([redeem(&previewed), redeem(&previewed), redeem(""), redeem("../address")], [200, 403, 403, 403]);
    for link in std::fs::read_dir(w.home.join("web/links")).unwrap() {
        let file = std::fs::File::open(link.unwrap().path()).unwrap();
        file.set_modified(SystemTime::now() - Duration::from_secs(601)).unwrap();
    }
    assert_eq!(redeem(&old), 403);

    let unused = token();
    assert_eq!(w.json(&["web", "devices"])["devices"].as_array().unwrap().len(), 2);
    w.lev(&["web", "revoke", "../../config"]).failed_with(1, "no device");
    w.ok(&["daemon", "stop"]);
    w.ok(&["web", "revoke", "--all"]);
    assert_eq!([redeem(&unused), console.send("GET", "/", &[], "").status], [403, 401]);
}

#[test]
fn an_agents_command_gets_neither_a_console_nor_a_link() {
    let commands =
        ["web --port 0", "web link", "web", "demo --web", "web devices", "web revoke --all", "daemon install --web"];
    let line = commands.map(|command| format!("lev {command}")).join("; ");
    let w = World::with_replies([vec![shell(&line)], done()]);
    let console = Console::start(&w, &[]);
    let said = &w.results_of(&["--yolo"])[0];
    assert_eq!(said.matches("error: ").count(), commands.len(), "{said}");
    assert_eq!(said.matches("cannot start a console").count(), 4, "{said}");
    assert!(said.contains("cannot get a sign-in link") && !said.contains("token="), "{said}");
    console.page("/devices", "This one");
}

#[test]
fn beyond_loopback_both_servers_need_tls_or_a_proxy() {
    let w = World::with_replies([done()]);
    for server in ["web", "serve"] {
        w.lev(&[server, "--host", "0.0.0.0", "--port", "0"])
            .failed_with(2, "--tls-cert and --tls-key, or --behind-proxy");
        w.write("not.pem", "text");
        w.lev(&[server, "--port", "0", "--tls-cert", "not.pem", "--tls-key", "not.pem"]).failed_with(1, "not.pem");
    }
    w.lev(&["web", "--port", "0", "--behind-proxy"]).failed_with(1, "public_url");
    w.configure("[web]\npublic_url = \"http://lev.test\"");
    w.lev(&["web", "--port", "0", "--behind-proxy"]).failed_with(1, "needs https");

    w.configure("[web]\npublic_url = \"https://lev.test/\"");
    let console = Console::start(&w, &["--behind-proxy"]);
    assert_eq!(console.origin, "https://lev.test");
    assert_has(&console.cookie, "; Secure");
    assert_eq!(console.send("GET", "/", &[("host", "lev.test")], "").status, 200);
}
