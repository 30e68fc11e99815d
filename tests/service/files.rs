//! What the unit and the agent hold.

use std::path::PathBuf;

use super::*;

const ODD_NAMES: [&str; 6] = ["plain", "a b", "100%h é", "$HOME ${x}", r#"it's "x" \ ;"#, "<a&b> [*?] c=d"];

/// The binary and a home, both in a folder of this name.
fn lev_in(w: &World, name: &str) -> (String, PathBuf) {
    let folder = w.root.join(name);
    let own = env!("CARGO_BIN_EXE_lev");
    std::fs::create_dir(&folder).unwrap();
    std::os::unix::fs::symlink(own, folder.join("lev")).unwrap();
    (folder.to_str().unwrap().to_owned(), folder.join("home"))
}

#[test]
fn printing_shows_either_kind_with_no_secret_and_changes_nothing() {
    let w = World::with_replies([done()]);
    std::fs::remove_dir_all(&w.home).unwrap();
    let env = [
        ("OPENAI_API_KEY", "made-up-key"),
        ("https_proxy", "http://me:made-up@proxy.invalid"),
        ("NO_PROXY", "localhost"),
    ];
    let expected = [
        (SYSTEMD, ["\nType=notify\n", "\nEnvironment=\"NO_PROXY=localhost\"\n", "\nWantedBy=default.target\n"]),
        (
            LAUNCHD,
            ["<string>local.lev</string>", "<key>NO_PROXY</key><string>localhost<", "<key>RunAtLoad</key><true/>"],
        ),
    ];
    for (install, parts) in expected {
        let ran = w.lev_with(&env, &[&install[..], &["--print"]].concat());
        for part in &parts {
            assert_has(&ran.out, part);
        }
        assert_has(&ran.err, "warning: the service does not get https_proxy");
        assert!(ran.code == Some(0) && !(ran.out + &*ran.err).contains("made-up"));
    }
    assert_eq!((service_files(&w), w.home.exists()), (String::new(), false));
    w.lev_with(&[("LEV_HOME", "a\nExecStartPre=b")], &["daemon", "install", "--print"]).failed_with(2, "control");
}

#[test]
fn the_console_gets_a_service_of_its_own_with_flags_that_are_checked_first() {
    let w = World::with_replies([done()]);
    let folder = w.work.display();
    for (install, name, words) in [
        (SYSTEMD, "lev-web.service", format!(" web --service \"{folder}\" --port 8080\n")),
        (LAUNCHD, "local.lev-web.plist", "<string>--port</string>\n    <string>8080</string>".into()),
    ] {
        let env = [("PATH", "/my/tools"), ("ANTHROPIC_API_KEY", "made-up")];
        let ran = w.lev_with(&env, &[&install[..], &["--print", "--web", "--", "--port", "8080"]].concat());
        assert!(ran.out.contains("/my/tools") && !ran.out.contains("made-up"));
        assert_has(&ran.err, "gets no keys from this shell");
        assert_has(&ran.err, name);
        assert_has(&ran.out, &words);
    }
    w.lev(&[&SYSTEMD[..], &["--web", "--", "--prot", "1"]].concat()).failed_with(2, "--prot");
    assert_eq!(service_files(&w), "");
}

#[test]
fn each_home_has_a_unit_of_its_own_however_its_path_is_spelled() {
    let w = World::with_replies([done()]);
    std::os::unix::fs::symlink(&w.root, w.work.join("link")).unwrap();
    let name = |home| {
        let said = w.lev_with(&[("LEV_HOME", home)], &[&SYSTEMD[..], &["--print"]].concat()).err;
        said.trim().rsplit('/').next().unwrap().to_owned()
    };
    assert_eq!([name(""), name("link/.lev/")], ["lev.service"; 2]);
    assert_eq!(name("../one"), name("link/one"));
    assert!(name("../one") != name("../two") && name("../one").starts_with("lev-"));
}

#[test]
fn a_binary_and_a_home_with_odd_paths_are_run() {
    for install in [SYSTEMD, LAUNCHD] {
        let w = World::with_replies([done()]);
        let host = Host::new(&w);
        for name in ODD_NAMES {
            let (folder, home) = lev_in(&w, name);
            let env = [("PATH", &*format!("{folder}:{}", host.path())), ("LEV_HOME", home.to_str().unwrap())];
            let ran = host.lev_with(&env, &install);
            assert_eq!(ran.code, Some(0), "{name}: {}", ran.err);
            let line = w.read(format!("/proc/{}/cmdline", host.pid().unwrap())).unwrap();
            assert_eq!((line, home.join("world.db").exists()), (format!("{folder}/lev\0daemon\0--service\0"), true));
            assert_has(&host.lev_with(&env, &["daemon", "uninstall"]).out, "the daemon has stopped");
        }
    }
}

#[test]
#[ignore = "needs systemd-analyze"]
fn the_unit_passes_systemd_analyze_verify() {
    let w = World::with_replies([done()]);
    for name in ODD_NAMES {
        let (folder, home) = lev_in(&w, name);
        let env = [("PATH", &*folder), ("LEV_HOME", home.to_str().unwrap())];
        w.write("lev.service", w.lev_with(&env, &[&SYSTEMD[..], &["--print", "--socket", name]].concat()).out);
        let verify = |level| {
            let mut command = w.program("systemd-analyze", &["--user", "verify", "./lev.service"]);
            command.env("XDG_RUNTIME_DIR", &w.root).env("SYSTEMD_LOG_LEVEL", level);
            finish(command)
        };
        let ran = verify("info");
        assert_eq!((ran.code, ran.out + &*ran.err), (Some(0), String::new()), "{name}");
        assert_has(&verify("debug").out, &format!("Environment: LEV_HOME={}\n", home.display()));
    }
}
