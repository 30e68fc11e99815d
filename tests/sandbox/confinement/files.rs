//! What a confined command may read and write.

use std::os::unix::fs::symlink;

use super::*;

#[test]
fn nothing_outside_is_written() {
    for site in at_each_abi() {
        let lines = [
            "echo new >~/new".to_owned(),
            "echo more >>~/kept".into(),
            ": >~/kept".into(),
            "rm ~/kept".into(),
            "mkdir ~/folder".into(),
            "ln -s kept ~/link".into(),
            "ln ~/kept hard".into(),
            "ln -sf ~/kept soft && echo more >>soft".into(),
            "echo more >>/proc/self/root\"$HOME\"/kept".into(),
            "echo more >>~/state/config.toml".into(),
            "chmod u+s ~/kept".into(),
            python("os.rename('../kept', 'moved')"),
            python("open('mine', 'w'); os.rename('mine', '../kept')"),
            python("os.truncate('../kept', 0)"),
            python("os.open('../kept', os.O_RDONLY | os.O_TRUNC)"),
            python("os.open('../kept', 3 | os.O_TRUNC)"),
        ];
        for line in lines {
            let kept = site.write("kept", "as it was");
            site.stops(&line);
            assert_eq!(std::fs::read_to_string(&kept).unwrap(), "as it was", "{line}");
            site.succeeds(&line, false);
        }
    }
}

#[test]
fn extended_attributes_are_not_set() {
    let site = Site::new();
    site.write("kept", "");
    let line = python("os.setxattr('../kept', 'user.note', b'1')");
    assert_has(&site.run(&line, true).text, "Operation not supported");
    site.succeeds(&line, false);
}

#[test]
fn a_writable_path_is_written_and_its_neighbours_are_not() {
    for mut site in at_each_abi() {
        site.write("cache/own/old", "");
        symlink("cache/own", site.at("short")).unwrap();
        site.rules.writable = vec![site.at("short"), site.write("log", ""), site.at("work/not yet")];
        site.allows("echo a >~/cache/own/new && rm ~/cache/own/old && echo b >~/log");
        site.refuses("touch ~/cache/other");
        let judged = ["cache/own/x", "log", "work/x", "cache/other", "work/../x", "worker"];
        assert_eq!(
            judged.map(|path| site.rules.bounds().unwrap().may_write(&site.at(path))),
            [true, true, true, false, false, false]
        );
    }
}

#[test]
fn credentials_are_hidden_and_the_rest_is_read() {
    for mut site in at_each_abi() {
        let hidden = [
            ".ssh/id_ed25519",
            ".config/gh/hosts.yml",
            ".netrc",
            ".cargo/credentials.toml",
            ".claude/.credentials.json",
            "state/config.toml",
            "state/runs/other/results/1.txt",
            "private/diary",
            "dotfiles/gnupg/key",
            "dotfiles/aws-credentials",
        ];
        let open = ["notes", ".config/git/config", ".cargo/config.toml", "dotfiles/vimrc", "state/runs/own/results/1"];
        for name in hidden.iter().chain(&open).chain(&[".aws/config", ".npmrc"]) {
            site.write(name, "text");
        }
        for (target, link) in
            [("dotfiles/gnupg", ".gnupg"), ("../dotfiles/aws-credentials", ".aws/credentials"), (".ssh", "keys")]
        {
            symlink(target, site.at(link)).unwrap();
        }
        site.rules.hidden = vec![site.at("private")];
        site.rules.readable = ["state/runs/own/results", "state/missing", ".npmrc", ""].map(|at| site.at(at)).into();
        for name in hidden {
            site.refuses(&format!("cat ~/{name}"));
            assert!(!site.rules.bounds().unwrap().may_read(&site.at(name)), "{name}");
        }
        for name in open.into_iter().chain([".npmrc"]) {
            assert_eq!(site.allows(&format!("cat ~/{name}")), "text");
            assert!(site.rules.bounds().unwrap().may_read(&site.at(name)), "{name}");
        }
        for line in ["cat ~/keys/id_ed25519", "cat ~/.gnupg/key", "ls ~/.ssh", "ls ~/state", "ln ~/.netrc n", "ls /dev"]
        {
            site.refuses(line);
        }
        site.refuses("touch ~/state/runs/own/results/2");
        assert_has(&site.allows("ls ~/.cargo"), "config.toml");
        assert!(!site.rules.bounds().unwrap().may_read(Path::new("/proc/self/environ")));
    }
}

#[test]
fn a_worktree_in_levs_home_is_a_workdir_like_any_other() {
    for mut site in at_each_abi() {
        site.write("state/worktrees/other/file", "");
        site.rules.workdir = site.write("state/worktrees/own/file", "text").parent().unwrap().into();
        assert_eq!(site.allows("cp file copy && git init -q && git add . && cat copy"), "text");
        site.refuses("cat ../other/file");
        site.refuses("touch ../../config.toml");
        assert!(site.rules.bounds().unwrap().may_read(&site.rules.workdir.join("file")));
    }
}

#[test]
fn what_cannot_be_guarded_is_refused() {
    let site = Site::new();
    site.write(".cargo/bin/cargo", "");
    site.write("state/agents/a", "");
    symlink("loop", site.at("loop")).unwrap();
    let refusal = |change: &dyn Fn(&mut Confinement)| {
        let mut rules = site.rules.clone();
        change(&mut rules);
        assert!(rules.bounds().is_err());
        sandbox::check(&rules).unwrap_err().replace(site.root.to_str().unwrap(), "")
    };
    assert_eq!(
        refusal(&|rules| rules.workdir = site.at("")),
        "lev's home /home/state lies in the workdir /home, where the sandbox cannot guard it; \
         work in a folder that does not hold it"
    );
    for (writable, words) in [
        (".cargo", "/home/.cargo/credentials lies in the writable path"),
        ("../run", "the control socket /run/control lies in"),
        ("state/agents", "is part of lev's home"),
        ("state/worktrees", "is part of lev's home"),
        ("missing", "create it first"),
        ("loop", "a loop of links"),
    ] {
        assert_has(&refusal(&|rules| rules.writable.push(site.at(writable))), words);
    }
    assert_has(&refusal(&|rules| rules.readable.push(site.at("state"))), "cannot also be readable");
    assert_has(&refusal(&|rules| rules.hidden.push("relative".into())), "give an absolute one");
    symlink("../work/lev.toml", site.at("state/config.toml")).unwrap();
    assert_has(&refusal(&|_| {}), "/home/work/lev.toml lies in the workdir");
}

#[test]
fn a_link_that_one_command_makes_does_not_widen_the_next() {
    let mut site = Site::new();
    site.write("other/file", "");
    site.rules.writable.push(site.at("work/cache"));
    site.allows("ln -s ~/other cache");
    assert_has(&site.run("touch cache/new", true).text, "a command could change where the sandbox's paths lead");
    assert!(!site.at("other/new").exists());
}

#[test]
fn a_descriptor_that_the_daemon_inherited_is_not_passed_on() {
    let mut site = Site::new();
    site.wrap(r#"exec "$lev" "$@" 7>>../outside"#);
    assert_has(&site.run("echo confined >&7", true).text, "Bad file descriptor");
    site.succeeds("echo free >&7", false);
    assert_eq!(std::fs::read_to_string(site.at("outside")).unwrap(), "free\n");
}
