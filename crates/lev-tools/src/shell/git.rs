//! What is known about git's subcommands.

/// The subcommands that lose nothing, unless a flag or a refspec says so. Any other may be an alias.
const HARMLESS: &[&str] = &[
    "add",
    "blame",
    "branch",
    "cat-file",
    "check-ignore",
    "cherry-pick",
    "commit",
    "describe",
    "diff",
    "diff-tree",
    "fetch",
    "for-each-ref",
    "grep",
    "init",
    "log",
    "ls-files",
    "ls-remote",
    "ls-tree",
    "merge",
    "merge-base",
    "mv",
    "pull",
    "push",
    "range-diff",
    "rev-list",
    "rev-parse",
    "revert",
    "shortlog",
    "show",
    "show-ref",
    "status",
    "switch",
    "tag",
    "version",
];
/// The long flags that can discard work, besides those that are drastic for any program.
const DISCARDING_LONG_FLAGS: &[&str] = &[
    "abort",
    "amend",
    "autostash",
    "discard-changes",
    "open-files-in-pager",
    "rebase",
    "receive-pack",
    "separate-git-dir",
    "skip",
    "template",
    "update-head-ok",
    "upload-pack",
];
/// The short flags that can discard work, by subcommand.
const DISCARDING_SHORT_FLAGS: &[(&str, &str)] = &[("fetch", "Ppu"), ("pull", "pr"), ("grep", "O")];

/// Flags of git itself that take the next word as their value.
const FLAGS_WITH_VALUE: &[&str] = &["-C", "-c", "--git-dir", "--work-tree"];
/// The same for `git config`.
const CONFIG_FLAGS_WITH_VALUE: &[&str] = &["-f", "--file", "--blob", "-t", "--type", "--default", "--comment"];
/// How the keys of the config start that name no program and no path.
const PLAIN_KEYS: &[&str] = &[
    "advice.",
    "branch.",
    "color.",
    "commit.gpgsign",
    "core.autocrlf",
    "core.eol",
    "core.filemode",
    "core.ignorecase",
    "core.quotepath",
    "fetch.",
    "init.defaultbranch",
    "pull.",
    "push.",
    "rebase.",
    "user.",
];

/// Whether `git` with these arguments can discard work.
pub(super) fn may_discard(arguments: &[String]) -> bool {
    let Some((subcommand, rest)) = arguments.split_first() else { return false };
    let short_flags =
        DISCARDING_SHORT_FLAGS.iter().find(|(known, _)| known == subcommand).map_or("", |(_, flags)| flags);
    let moves_refs = ["push", "fetch", "pull"].contains(&subcommand.as_str());
    let discards = |word: &String| {
        super::programs::is_flag_among(word, short_flags, DISCARDING_LONG_FLAGS)
            || (moves_refs && word.contains(['+', ':']))
    };
    !HARMLESS.contains(&subcommand.as_str()) || rest.iter().any(discards)
}

/// Whether the command sets something with `git config` that may make git run a program.
pub(super) fn configures(words: &[String]) -> bool {
    if super::programs::name_of(&words[0]) != "git" {
        return false;
    }
    match without_own_flags(&words[1..]).split_first() {
        Some((subcommand, arguments)) if subcommand == "config" => config_may_set_program(arguments),
        Some(_) | None => false,
    }
}

/// Git's arguments from the subcommand on.
fn without_own_flags(mut arguments: &[String]) -> &[String] {
    while let Some(flag) = arguments.first()
        && flag.starts_with('-')
    {
        let count = if FLAGS_WITH_VALUE.contains(&flag.as_str()) { 2 } else { 1 };
        arguments = arguments.get(count..).unwrap_or_default();
    }
    arguments
}

/// Whether `git config` with these arguments changes a key that may name a program.
fn config_may_set_program(arguments: &[String]) -> bool {
    let has = |wanted: &[&str]| arguments.iter().any(|word| wanted.contains(&word.as_str()));
    if has(&["-e", "--edit", "edit"]) {
        return true;
    }
    let only_reads = arguments.iter().take_while(|word| word.starts_with('-')).any(|flag| flag.starts_with("--get"));
    if only_reads || has(&[".gitmodules"]) {
        return false;
    }

    let is_plain = |key: &str| PLAIN_KEYS.iter().any(|start| key.to_lowercase().starts_with(start));
    let removes = has(&["--unset", "--unset-all", "--remove-section"]);
    match config_operands(arguments)[..] {
        [] | ["get" | "list", ..] => false,
        ["set" | "unset" | "remove-section", key, ..] => !is_plain(key),
        [key] => removes && !is_plain(key),
        [key, ..] => !is_plain(key),
    }
}

/// The arguments of `git config` that are neither its flags nor their values.
fn config_operands(arguments: &[String]) -> Vec<&str> {
    let mut operands = Vec::new();
    let mut words = arguments.iter();
    while let Some(word) = words.next() {
        if CONFIG_FLAGS_WITH_VALUE.contains(&word.as_str()) {
            words.next();
        } else if !word.starts_with('-') || !operands.is_empty() {
            operands.push(word.as_str());
        }
    }
    operands
}

/// Whether a path is built on git's own word for where its folder is.
pub(super) fn asks_for_its_folder(path: &str) -> bool {
    ["--git-dir", "--git-path", "--git-common-dir", "GIT_DIR"].iter().any(|word| path.contains(word))
}
