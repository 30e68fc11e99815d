//! What is known about particular programs.

use lev_protocol::Grant;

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

/// Programs whose arguments are only data, so one grant covers them all.
const PLAIN: &[&str] = &[
    "basename", "cmp", "cp", "cut", "date", "diff", "dirname", "du", "echo", "false", "mkdir", "mv", "printenv",
    "printf", "pytest", "seq", "sleep", "stat", "tee", "touch", "tr", "true", "uniq", "which",
];

/// Programs that run, or destroy, whatever their later arguments name.
const OPEN_ENDED: &[&str] = &[
    "awk", "busybox", "chroot", "doas", "env", "find", "flock", "gawk", "ionice", "nice", "nohup", "npx", "parallel",
    "rm", "sed", "setsid", "ssh", "stdbuf", "strace", "su", "sudo", "taskset", "timeout", "watch", "xargs",
];
const OPEN_ENDED_SUBCOMMANDS: &[&str] = &["dlx", "exec", "run", "x"];

/// Flags that commonly turn a subcommand into one that deletes, overwrites or runs something.
const DRASTIC_SHORT_FLAGS: &str = "DMcdfox";
const DRASTIC_LONG_FLAGS: &[&str] = &["config", "delete", "exec", "force", "hard", "mirror", "output", "prune"];

fn is_drastic(word: &str) -> bool {
    // A long flag may be abbreviated, or be a variant such as `--force-with-lease`.
    let long = |name: &str| {
        !name.is_empty() && DRASTIC_LONG_FLAGS.iter().any(|flag| flag.starts_with(name) || name.starts_with(flag))
    };
    match word.strip_prefix("--") {
        Some(flag) => flag.split('=').next().is_some_and(long),
        None => word.starts_with('-') && word.contains(|c| DRASTIC_SHORT_FLAGS.contains(c)),
    }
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
    READERS.iter().find(|(reader, _)| *reader == words[0]).is_some_and(|(_, allowed)| {
        let mut flags = words[1..].iter().filter_map(|word| word.strip_prefix('-')).flat_map(str::chars);
        flags.all(|flag| flag.is_ascii_digit() || allowed.contains(flag))
    })
}

pub(super) fn grant(words: &[String]) -> Grant {
    let program = words[0].as_str();
    let name = program.rsplit('/').next().unwrap_or(program);
    let is_word = |word: &&String| !word.is_empty() && !word.starts_with(['-', '+']) && !word.contains([' ', '=']);
    match words.get(1).filter(is_word) {
        _ if PLAIN.contains(&program) || only_reads(words) => Grant::Program(program.to_owned()),
        _ if words[1..].iter().any(|word| is_drastic(word)) => exact(words),
        Some(subcommand) if !OPEN_ENDED.contains(&name) && !OPEN_ENDED_SUBCOMMANDS.contains(&subcommand.as_str()) => {
            Grant::Program(quoted(&words[..2]))
        }
        _ => exact(words),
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
