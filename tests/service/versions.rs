//! A client that meets an older daemon. That is the real one, behind a relay that takes away what it knows.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};

use super::*;

/// The operations and fields that the first release takes.
const FIRST_WORDS: &str = "op hello protocol client spawn key agent task inputs output workdir model yolo allow \
    max_depth no_seed_commands sandbox sandbox_network budget worktree count env message run text images mcp_servers \
    respond request answer cancel pause resume configure mode compact delete provide tools fulfil lease outcome get \
    inspect content list ended_within_secs page requests ledger since subscribe tree status stop";

fn relay(from: &UnixStream, to: &UnixStream, change: impl Fn(Value) -> Value + Send + 'static) {
    let from = from.try_clone().unwrap();
    let mut to = to.try_clone().unwrap();
    std::thread::spawn(move || {
        for line in BufReader::new(from).lines().map_while(Result::ok) {
            let _ = to.write_all(format!("{}\n", change(serde_json::from_str(&line).unwrap())).as_bytes());
        }
        let _ = to.shutdown(std::net::Shutdown::Both);
    });
}

/// Marks each word that the first release lacks, so that this daemon refuses it too.
fn estrange(request: Value) -> Value {
    let mark = |word: &str| format!("{word}{}", if FIRST_WORDS.split(' ').any(|it| it == word) { "" } else { "~" });
    let fields = request.as_object().unwrap().iter();
    let mut marked: Value = fields.map(|(name, value)| (mark(name), value.clone())).collect();
    marked["op"] = mark(request["op"].as_str().unwrap()).into();
    marked
}

pub fn start_older_daemon(w: &World, release: &'static str) {
    w.ok(&["daemon", "start", "--socket", "real.sock"]);
    std::fs::remove_file(w.home.join("control.sock")).unwrap();
    let listener = UnixListener::bind(w.home.join("control.sock")).unwrap();
    let real = w.work.join("real.sock");
    std::thread::spawn(move || {
        while let (Ok((client, _)), Ok(daemon)) = (listener.accept(), UnixStream::connect(&real)) {
            relay(&client, &daemon, estrange);
            relay(&daemon, &client, move |mut frame| {
                if let Some(own) = frame.pointer_mut("/ok/release") {
                    *own = release.into();
                }
                serde_json::from_str(&frame.to_string().replace("~`", "`")).unwrap()
            });
        }
    });
}

#[test]
fn everyday_commands_work_with_an_older_release_and_say_once_how_to_restart() {
    let w = World::with_replies([vec![write("a")], done()]);
    start_older_daemon(&w, "0.0.1");
    let warning = format!(
        "warning: the daemon is lev 0.0.1, and this is {}; `lev daemon restart` replaces it with this version, and \
         unfinished runs go on\n",
        env!("CARGO_PKG_VERSION")
    );
    let works = |arguments: &[&str]| {
        let ran = w.lev(arguments);
        assert_eq!((ran.code, ran.err.matches(&warning).count()), (Some(0), 1), "{arguments:?}: {}", ran.err);
        assert!(!ran.out.contains("daemon restart"), "{}", ran.out);
        ran.out
    };
    let spawned: Value = serde_json::from_str(&works(&["run", "-t", "Do it.", "--json"])).unwrap();
    let run = spawned["run_id"].as_str().unwrap();
    let request = w.request(run, 0);
    for arguments in [&["ps"][..], &["ps", "--all"], &["respond"], &["pause", run], &["resume", run], &["usage"]] {
        works(arguments);
    }
    works(&["respond", &request, "--approve"]);
    w.completes(run);
    for arguments in [&["msg", run, "Again."][..], &["stages", run], &["context", run], &["cancel", run]] {
        works(arguments);
    }
    works(&["run", "-t", "Do it.", "--yolo", "--wait"]);
    let restarted = w.lev(&["daemon", "restart"]);
    assert_eq!((restarted.code, restarted.err + &*w.lev(&["ps"]).err), (Some(0), String::new()));
}

#[test]
fn an_operation_or_a_field_that_the_daemon_lacks_is_named_with_the_way_out() {
    let w = World::with_replies([done()]);
    start_older_daemon(&w, env!("CARGO_PKG_VERSION"));
    let run = w.run(&[]);
    let unknown_field = (&["run", "-t", "Do it.", "--via", "pi"][..], "unknown field `via`");
    let unknown_operation = (&["takeover", &run][..], "unknown variant `takeover`");
    for (arguments, words) in [unknown_field, unknown_operation] {
        let ran = w.lev(arguments);
        ran.failed_with(1, &format!("error: the daemon is another version of lev: the request is not valid: {words}"));
        assert_has(&ran.err, "\nhint: `lev daemon restart` replaces it");
        assert_eq!(ran.out, "");
    }
}
