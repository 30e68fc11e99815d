//! A landing runs no program that a config names, and mangles no file for want of one.

use super::*;

/// A filter that stores a text backwards, and leaves a mark each time that it runs.
const BACKWARDS: &str =
    "git config filter.rev.clean 'touch ~/ran; rev'; git config filter.rev.smudge 'touch ~/ran; rev'";

#[test]
fn no_hook_merge_driver_monitor_or_signing_program_runs() {
    let w = repository(&format!(
        "{WORK}; echo '* merge=own filter=own' > .gitattributes; echo .gitattributes >> .gitignore"
    ));
    let run = finished(&w);
    w.sh("sed -i s/^7$/seven/ list; git commit -qam seven");
    w.write("../mark.txt", "#!/bin/sh\necho \"$0\" >> \"$HOME/ran\"\n");
    let hooks =
        "pre-commit post-commit post-merge pre-merge-commit reference-transaction post-index-change post-checkout";
    w.sh(&format!(
        "for hook in {hooks}; do install -D ../mark.txt .git/hooks/$hook; done; install ../mark.txt ../mark"
    ));
    w.sh("for key in merge.own.driver core.fsmonitor; do git config $key '~/mark'; done");
    w.sh("git config gpg.program ~/mark; git config commit.gpgSign true");
    w.lev(&["land", &run]).failed_with(0, "its commits are not signed");
    assert_eq!((w.read("../ran"), w.sh("tail -3 list").as_str()), (None, "seven\n8\nnine\n"));
}

#[test]
fn a_file_that_needs_its_filter_is_neither_committed_nor_checked_out_without_it() {
    let w = repository("echo new > new; echo secret > a.key; touch -d yesterday a.key");
    w.sh(&format!(
        "{BACKWARDS}; echo '*.key filter=rev' > .gitattributes; echo old > b.key; git add .; git commit -qm keys"
    ));
    let run = finished(&w);
    w.sh("rm ../ran");
    w.lev(&["land", &run]).failed_with(1, "`rev` is needed to commit a.key");
    assert_eq!(w.read("../ran"), None);

    w.sh(&format!("cd ../.lev/worktrees/{run}; git add a.key; git commit -qm key; rm ~/ran"));
    w.lev(&["land", &run]).failed_with(1, "`rev` is needed to check out a.key");
    assert_eq!(w.read("../ran"), None);
    w.sh(&format!("git merge -q lev/{run}; rm ~/ran"));
    w.ok(&["land", &run]);
    assert_eq!(w.read("../ran"), None);
    assert_eq!(
        w.sh("git status --short; git show main:a.key main:b.key; cat a.key b.key new"),
        "terces\ndlo\nsecret\nold\nnew\n"
    );
}

#[test]
fn a_file_that_the_run_has_committed_through_lfs_lands_as_its_pointer() {
    let w = repository("echo big > a.bin; git add a.bin; git commit -qm big; touch a.bin; echo new > new");
    w.write("../clean.sh", "echo version https://git-lfs.github.com/spec/v1; echo oid sha256:$(sha256sum | cut -c-64)");
    w.sh("git config filter.lfs.clean 'sh ~/clean.sh'; git config filter.lfs.smudge false");
    w.sh("echo '*.bin filter=lfs' > .gitattributes; echo old > a.bin; git add .; git commit -qm lfs");
    let run = finished(&w);
    w.write("a.bin", "own\n");
    w.lev(&["land", &run]).failed_with(1, "uncommitted work");
    w.write("a.bin", "old\n");
    w.lev(&["land", &run]).failed_with(0, "`git lfs checkout` fills in the pointers a.bin");
    assert_has(&w.sh("git show main:a.bin main:new"), "oid sha256:");
}
