//! The rotation of `daemon.log`.

use std::os::unix::fs::PermissionsExt;

use super::*;

/// Has the daemon write a line, and returns the log once that is in it.
fn provoke(w: &World, word: &str) -> String {
    w.configure(&format!("{word} = 1"));
    until("a line in the log", || w.read(w.home.join("daemon.log")).filter(|log| log.contains(word)))
}

fn fill(w: &World) {
    std::fs::File::options().write(true).open(w.home.join("daemon.log")).unwrap().set_len(8 << 20).unwrap();
}

#[test]
fn a_full_log_is_rotated_into_few_private_files_and_standard_error_follows_it() {
    let w = World::with_replies([done()]);
    w.ok(&["daemon", "start"]);
    for round in 0..5 {
        fill(&w);
        assert!(provoke(&w, &format!("round_{round}")).len() < 4096);
    }
    let entries = std::fs::read_dir(&w.home).unwrap().flatten();
    let facts = entries.map(|it| (it.file_name().into_string().unwrap(), it.metadata().unwrap().permissions().mode()));
    let mut logs: Vec<_> = facts.filter(|(name, _)| name.starts_with("daemon.log")).collect();
    logs.sort();
    assert_eq!(logs, ["", ".1", ".2", ".3"].map(|suffix| (format!("daemon.log{suffix}"), 0o100_600)));
    assert!(w.read(w.home.join("daemon.log.3")).unwrap().contains("round_1"));
    // Where a panic is written.
    let standard_error = std::fs::read_link(format!("/proc/{}/fd/2", daemon_pid(&w).unwrap())).unwrap();
    assert_eq!(standard_error, w.home.join("daemon.log"));
}

#[test]
fn a_log_that_is_removed_or_cannot_be_rotated_does_not_stop_the_logging() {
    let w = World::with_replies([done()]);
    let _daemon = w.daemon(&[]);
    std::fs::remove_file(w.home.join("daemon.log")).unwrap();
    provoke(&w, "after_removal");
    for number in 1..=3 {
        w.write(&format!("../.lev/daemon.log.{number}/in the way"), "");
    }
    fill(&w);
    provoke(&w, "past_the_limit");
}
