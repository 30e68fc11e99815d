//! A confined command and its supervisor. The test's own process stands where the daemon would.

use rustix::process::{Pid, Signal, kill_process};

use super::*;

/// Runs `line` and hands over its first output, which is `$TMPDIR` and then a line of pids. Returns `None` if
/// `meanwhile` has the call dropped, which closes its pipes as the death of the daemon does.
fn while_running(site: &Site, line: &str, meanwhile: impl FnOnce(&Path, &[u32]) -> bool) -> Option<CallResult> {
    let (tell, mut told) = tokio::sync::mpsc::unbounded_channel();
    let prepared = site.prepare(json!({"command": line}), true);
    block_on(async {
        let call = lev_tools::run(prepared, std::future::pending(), |text| drop(tell.send(text.to_owned())));
        let mut call = std::pin::pin!(call);
        let mut output = String::new();
        while output.matches('\n').count() < 2 {
            tokio::select! {
                result = &mut call => panic!("it ended early: {}", result.text),
                text = told.recv() => output += &text.unwrap(),
            }
        }
        let (folder, pids) = output.split_once('\n').unwrap();
        let pids: Vec<_> = pids.split_whitespace().map(|pid| pid.parse().unwrap()).collect();
        if meanwhile(Path::new(folder), &pids) { Some(call.await) } else { None }
    })
}

const LINGER: &str = r#"touch "$TMPDIR/file"; echo "$TMPDIR"; sleep 600 & echo $PPID $!; wait"#;

#[test]
fn the_supervisor_and_the_daemon_are_out_of_reach() {
    for site in at_each_abi() {
        for pid in ["$PPID".to_owned(), std::process::id().to_string()] {
            site.refuses(&format!("kill -0 {pid}"));
            site.refuses(&format!("cat /proc/{pid}/environ >/dev/null"));
            site.refuses(&format!("readlink -v /proc/{pid}/fd/1"));
            site.refuses(&format!("prlimit --pid {pid} --core=0:"));
        }
        site.refuses("kill -0 -- -$PPID");
        site.refuses("echo >/proc/$PPID/fd/1");
        site.stops(": </proc/$PPID/mem");
    }
}

#[test]
fn from_abi_6_no_other_process_is_signalled() {
    let bystander = Process(std::process::Command::new("sleep").arg("600").spawn().unwrap());
    for site in at_each_abi() {
        let line = format!("kill -0 {}", bystander.0.id());
        if site.abi() >= 6 { site.refuses(&line) } else { drop(site.allows(&line)) }
    }
}

#[test]
fn nothing_is_typed_into_a_terminal() {
    let site = Site::new();
    let line = python("fcntl.ioctl(0, termios.TIOCSTI, b'a')");
    site.stops(&line);
    // Unconfined, the request gets as far as the device, which is no terminal.
    assert_has(&site.run(&line, false).text, "Inappropriate ioctl");
}

#[test]
fn the_environment_reaches_the_command_and_not_the_supervisor() {
    let mut site = Site::new();
    site.env.0.insert("LD_PRELOAD".into(), "./mark.so".into());
    let source = "#include <fcntl.h>\n__attribute__((constructor)) void mark() {\n\
                  creat(\"inside\", 0600); creat(\"../outside\", 0600); }\n";
    site.write("work/mark.c", source);
    site.allows("cc -shared -fPIC mark.c -o mark.so");
    site.allows("true");
    assert_eq!(["work/inside", "outside"].map(|name| site.at(name).exists()), [true, false]);
    site.succeeds("true", false);
    assert!(site.at("outside").exists());
}

#[test]
fn the_supervisor_still_times_out_and_ends_the_tree() {
    for site in at_each_abi() {
        let prepared = site.prepare(json!({"command": "sleep 600", "timeout_secs": 0.001}), true);
        assert_has(&block_on(lev_tools::run(prepared, std::future::pending(), |_| {})).text, "timed out");
        let pid = site.allows("setsid sleep 600 & echo $!").parse().unwrap();
        assert!(!is_alive(pid));
        assert_eq!(site.temporary_folders(), 0);
    }
}

#[test]
fn the_temporary_folder_is_private_and_goes_when_the_daemon_does() {
    let site = Site::new();
    let mut sleeper = 0;
    while_running(&site, LINGER, |folder, pids| {
        sleeper = pids[1];
        let look = format!("cat '{}/file'", folder.display());
        std::thread::scope(|threads| drop(threads.spawn(|| site.refuses(&look))));
        false
    });
    until("the folder to go", || (site.temporary_folders() == 0).then_some(()));
    assert!(!is_alive(sleeper));
}

#[test]
fn the_temporary_folder_goes_when_its_supervisor_is_killed_or_was_lost() {
    let site = Site::new();
    let result = while_running(&site, LINGER, |_, pids| {
        kill_process(Pid::from_raw(pids[0].cast_signed()).unwrap(), Signal::KILL).unwrap();
        true
    });
    assert_eq!((result.unwrap().status, site.temporary_folders()), (CallStatus::OutcomeUnknown, 0));
    site.write("state/tmp/from before a power cut/file", "");
    site.allows("true");
    assert_eq!(site.temporary_folders(), 0);
}
