//! What is known about particular programs.

use lev_protocol::Grant;

use super::spellings::without_git_options;

use super::test_runners::{self, TestCommand};

/// Programs that only read the paths they are given, each with the short flags that keep it so.
const READERS: &[(&str, &str)] = &[
    ("cat", "AbEnsTv"),
    ("cd", ""),
    ("grep", "ABCEFHPcehilmnoqsvwx"),
    ("head", "cnq"),
    ("ls", "AFRSadhilrt"),
    ("pwd", ""),
    ("tail", "cnq"),
    ("wc", "clmw"),
];

/// Programs whose arguments are only data and that overwrite nothing, so one grant covers them all.
const PLAIN: &[&str] = &[
    "basename", "cmp", "cut", "date", "diff", "dirname", "du", "echo", "false", "mkdir", "printenv", "printf", "seq",
    "sleep", "stat", "touch", "tr", "true", "which",
];

/// Programs whose first argument is only a subject, and the second says what is done to it.
const TWO_LEVELS: &[&str] = &["aws", "az", "gcloud", "gh", "glab"];

/// Programs that run whatever their later arguments name.
const OPEN_ENDED: &[&str] = &[
    "awk", "busybox", "chroot", "doas", "env", "find", "flock", "gawk", "ionice", "nice", "nohup", "npx", "parallel",
    "sed", "setsid", "ssh", "stdbuf", "strace", "su", "sudo", "taskset", "timeout", "watch", "xargs",
];
const OPEN_ENDED_SUBCOMMANDS: &[&str] = &["dlx", "exec", "run", "x"];

/// Programs that remove or overwrite what their arguments name.
const DESTRUCTIVE: &[&str] = &[
    "7z", "bzip2", "chmod", "chown", "cp", "cpio", "curl", "dd", "dropdb", "ed", "gunzip", "gzip", "install", "kill",
    "killall", "ln", "mv", "mysql", "patch", "pkill", "psql", "rename", "rm", "rmdir", "rsync", "scp", "shred", "sort",
    "split", "sponge", "sqlite3", "tar", "tee", "trash", "truncate", "uniq", "unlink", "unzip", "wget", "xz", "zip",
];
/// Subcommands and targets with which any program is likely to discard something, as in `hg revert`.
const DESTRUCTIVE_WORDS: &[&str] = &[
    "--allow-dirty",
    "abandon",
    "checkout",
    "clean",
    "clear",
    "close",
    "cp",
    "mv",
    "rb",
    "del",
    "delete",
    "destroy",
    "discard",
    "distclean",
    "down",
    "drop",
    "flush",
    "prune",
    "purge",
    "remove",
    "reset",
    "restore",
    "revert",
    "rm",
    "rmi",
    "rollback",
    "strip",
    "sync",
    "undo",
    "uninstall",
    "wipe",
];

/// Flags that commonly turn a subcommand into one that deletes, overwrites or runs something.
const DRASTIC_SHORT_FLAGS: &str = "CDMcdfox";
const DRASTIC_LONG_FLAGS: &[&str] =
    &["clean", "config", "delete", "exec", "force", "hard", "mirror", "output", "overwrite", "prune", "remove"];

/// Whether `word` is one of the flags. A long one may be abbreviated, or be a variant such as `--force-with-lease`.
pub(super) fn is_flag_among(word: &str, short_flags: &str, long_flags: &[&str]) -> bool {
    let long =
        |name: &str| !name.is_empty() && long_flags.iter().any(|flag| flag.starts_with(name) || name.starts_with(flag));
    match word.strip_prefix("--") {
        Some(flag) => flag.split('=').next().is_some_and(long),
        // A message may start with a dash.
        None => word.starts_with('-') && !word.starts_with("- ") && word.contains(|c| short_flags.contains(c)),
    }
}

pub(super) fn name_of(program: &str) -> &str {
    program.rsplit('/').next().unwrap_or(program)
}

/// Whether the command can discard work, or run what its arguments name.
fn is_drastic(words: &[String]) -> bool {
    let name = name_of(&words[0]);
    let arguments = &words[1..];
    if OPEN_ENDED.contains(&name) || DESTRUCTIVE.contains(&name) {
        return true;
    }
    if arguments.iter().any(|word| is_flag_among(word, DRASTIC_SHORT_FLAGS, DRASTIC_LONG_FLAGS)) {
        return true;
    }
    if name == "git" {
        return super::git::may_discard(arguments);
    }
    arguments.first().is_some_and(|subcommand| OPEN_ENDED_SUBCOMMANDS.contains(&subcommand.as_str()))
        || arguments.iter().any(|word| DESTRUCTIVE_WORDS.contains(&word.as_str()))
}

/// The arguments that name what a common program for files changes.
pub(super) fn written_paths(words: &[String]) -> Vec<&str> {
    let arguments = &words[1..];
    let has_flag = |short, long| arguments.iter().any(|word| is_flag_among(word, short, &[long]));
    let values = arguments.iter().map(|word| word.split_once('=').map_or(word.as_str(), |(_, value)| value));
    let mut operands = values.filter(|word| !word.starts_with('-'));
    match name_of(&words[0]) {
        // A whole repository may go, as after a clone.
        "rm" | "unlink" => operands.filter(|path| !path.trim_end_matches('/').ends_with(".git")).collect(),
        "cp" | "install" | "ln" if has_flag("t", "target-directory") => operands.collect(),
        "cp" | "install" | "ln" | "rsync" => operands.next_back().into_iter().collect(),
        "sed" | "perl" if has_flag("i", "in-place") => operands.collect(),
        "chmod" | "curl" | "dd" | "mv" | "patch" | "tee" | "touch" | "truncate" | "wget" => operands.collect(),
        "git" => written_by_git(without_git_options(arguments)),
        _ => Vec::new(),
    }
}

fn written_by_git(arguments: &[String]) -> Vec<&str> {
    let Some((subcommand, rest)) = arguments.split_first() else { return Vec::new() };
    let leaves_files = rest.iter().any(|word| ["--cached", "--staged", "-B", "-b"].contains(&word.as_str()));
    if leaves_files || !["checkout", "mv", "restore", "rm"].contains(&subcommand.as_str()) {
        return Vec::new();
    }
    rest.iter().map(String::as_str).filter(|word| !word.starts_with('-')).collect()
}

/// Builtins and keywords that change what the rest of the line means.
const REDEFINING: &[&str] = &[
    ".",
    "alias",
    "builtin",
    "command",
    "coproc",
    "declare",
    "enable",
    "eval",
    "exec",
    "export",
    "getopts",
    "hash",
    "let",
    "local",
    "mapfile",
    "popd",
    "pushd",
    "read",
    "readarray",
    "readonly",
    "set",
    "shopt",
    "source",
    "time",
    "trap",
    "typeset",
    "unset",
    "wait",
];

pub(super) fn redefines(words: &[String]) -> bool {
    let sets_variable = matches!(&*words[0], "printf" | "test") && words.iter().any(|word| word.starts_with("-v"));
    sets_variable || REDEFINING.contains(&&*words[0])
}

pub(super) fn only_reads(words: &[String]) -> bool {
    let Some((_, allowed)) = READERS.iter().find(|(reader, _)| *reader == words[0]) else { return false };
    let mut flags = words[1..].iter().filter_map(|word| word.strip_prefix('-')).flat_map(str::chars);
    flags.all(|flag| flag.is_ascii_digit() || allowed.contains(flag))
}

/// The widest grant that is safe for a command whose paths all lie in the workdir.
pub(super) fn grant(words: &[String]) -> Grant {
    let program = words[0].as_str();
    if PLAIN.contains(&program) || only_reads(words) {
        return Grant::Program(program.to_owned());
    }
    if let Some(TestCommand { length, is_drastic }) = test_runners::recognise(words) {
        if is_drastic {
            return exact(words);
        }
        let mut runner = words[..length].to_vec();
        // `./pytest` is not the program that `pytest` is, but a longer path is the same with and without its dot.
        if let Some(path) = program.strip_prefix("./").filter(|path| path.contains('/') && !path.starts_with('/')) {
            runner[0] = path.to_owned();
        }
        return Grant::Program(quoted(&runner));
    }
    if is_drastic(words) {
        return exact(words);
    }

    let last = if TWO_LEVELS.contains(&program) { 2 } else { 1 };
    let is_subcommand = |word: &String| !word.is_empty() && !word.starts_with(['-', '+']) && !word.contains([' ', '=']);
    match words.get(1..=last) {
        Some(subcommands) if subcommands.iter().all(is_subcommand) => Grant::Program(quoted(&words[..=last])),
        Some(_) | None => exact(words),
    }
}

pub(super) fn exact(words: &[String]) -> Grant {
    Grant::Exact(quoted(words))
}

/// One spelling for each list of words.
fn quoted(words: &[String]) -> String {
    let is_bare =
        |word: &str| !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "_-./:=,+@%".contains(c));
    let spell = |word: &String| if is_bare(word) { word.clone() } else { format!("'{}'", word.replace('\'', r"'\''")) };
    words.iter().map(spell).collect::<Vec<_>>().join(" ")
}
