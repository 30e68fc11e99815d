//! `lev web`, through a plain HTTP client. `interop/web` drives its pages in a browser.

mod access;
mod caps;
mod changes;

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use crate::harness::*;
use crate::serve::{Http, Reply};

const FORM: &str = "application/x-www-form-urlencoded";

/// A console, and a browser that is signed in to it.
pub struct Console {
    http: Http,
    origin: String,
    cookie: String,
    key: String,
    _process: Process,
}

impl Console {
    fn start(w: &World, flags: &[&str]) -> Self {
        Self::of(w.command(&[&["web", "--port", "0"], flags].concat()))
    }

    pub fn of(mut command: std::process::Command) -> Self {
        let mut process = Process(command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap());
        let out = process.0.stdout.take().unwrap();
        let (said, heard) = std::sync::mpsc::channel();
        std::thread::spawn(move || BufReader::new(out).lines().try_for_each(|line| said.send(line.unwrap())));
        let [listening, link] = [(); 2].map(|()| heard.recv_timeout(DEADLINE).expect("the console exited"));
        let http =
            Http { address: listening.strip_prefix("listening on http://").unwrap().into(), token: String::new() };
        let origin = link.split("/sign-in").next().unwrap().to_owned();
        let mut console = Self { http, origin, cookie: String::new(), key: String::new(), _process: process };
        let reply = console.post("/sign-in", &[("token", &link)]);
        console.cookie = reply.header("set-cookie").unwrap().into();
        console.key = reply.json()["key"].as_str().unwrap().into();
        console
    }

    /// `headers` replace those that the console's own script would send.
    fn send(&self, method: &str, path: &str, headers: &[(&str, &str)], body: &str) -> Reply {
        let cookie = self.cookie.split(';').next().unwrap();
        let usual = [("origin", &*self.origin), ("cookie", cookie), ("x-lev-key", &self.key), ("content-type", FORM)];
        let usual = usual.into_iter().filter(|(name, _)| headers.iter().all(|(given, _)| given != name));
        let headers: Vec<_> = usual.chain(headers.iter().copied()).filter(|(_, value)| !value.is_empty()).collect();
        self.http.send(method, path, &headers, body)
    }

    pub fn post(&self, path: &str, fields: &[(&str, &str)]) -> Reply {
        self.send("POST", path, &[], &serde_urlencoded::to_string(fields).unwrap())
    }

    /// Waits until the page has these words.
    pub fn page(&self, path: &str, words: &str) -> String {
        until(words, || Some(self.send("GET", path, &[], "").text()).filter(|page| page.contains(words)))
    }

    /// Sends the form for a new run.
    pub fn new_run(&self, w: &World, fields: &[(&str, &str)]) -> Reply {
        let usual = [("task", "Do it."), ("project", w.work.to_str().unwrap())];
        let usual = usual.into_iter().filter(|(name, _)| fields.iter().all(|(given, _)| given != name));
        self.post("/runs", &usual.chain(fields.iter().copied()).collect::<Vec<_>>())
    }
}

#[track_caller]
fn refused(reply: Reply, status: u16, words: &str) {
    let got = reply.status;
    let text = reply.text();
    assert_eq!(got, status, "{text}");
    assert_has(&text, words);
}

/// The run whose page the script is sent to.
#[track_caller]
pub fn opened(reply: Reply) -> String {
    reply.json()["go_to"].as_str().unwrap().strip_prefix("/runs/").unwrap().to_owned()
}
