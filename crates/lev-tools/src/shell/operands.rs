//! Tells which of a command's arguments may name files that it reads.

use super::programs::name_of;

/// Programs that do not open the files which their arguments name.
const NEVER_READING: &[&str] = &["echo", "git check-ignore", "ls", "printf", "stat", "test"];
/// For some programs, the options whose value is a pattern, a message or a number.
const TEXT_OPTIONS: &[(&str, &[&str])] = &[
    ("find", &["-iname", "-ipath", "-name", "-path"]),
    ("git", &["--grep", "--message", "-G", "-S", "-am", "-m"]),
    ("grep", &["--exclude", "--exclude-dir", "-A", "-B", "-C", "-e", "-m"]),
    ("rg", &["-A", "-B", "-C", "-e", "-m", "-t"]),
    ("rsync", &["--exclude"]),
    ("tar", &["--exclude"]),
];

pub(super) fn may_be_read(words: &[String]) -> Vec<&str> {
    let name = name_of(&words[0]);
    let with_subcommand = format!("{name} {}", words.get(1).map_or("", String::as_str));
    if NEVER_READING.contains(&name) || NEVER_READING.contains(&with_subcommand.as_str()) {
        return Vec::new();
    }
    let text_options =
        TEXT_OPTIONS.iter().find(|(program, _)| *program == name).map_or(&[][..], |(_, options)| options);
    let mut operands = Vec::new();
    let mut is_pattern_next = matches!(name, "grep" | "rg") && !words.iter().any(|word| gives_pattern(word));
    let mut arguments = words[1..].iter().map(String::as_str);
    while let Some(word) = arguments.next() {
        if word == "--" {
            operands.extend(arguments.skip(usize::from(is_pattern_next)));
            break;
        } else if text_options.contains(&word) {
            arguments.next();
        } else if word.split_once('=').is_some_and(|(option, _)| text_options.contains(&option)) {
            continue;
        } else if is_pattern_next && !word.starts_with('-') {
            is_pattern_next = false;
        } else {
            operands.push(word);
        }
    }
    operands
}

/// Whether an option of `grep` may stand in for its first operand.
fn gives_pattern(word: &str) -> bool {
    match word.strip_prefix("--") {
        Some(long) => long.starts_with("reg") || long.starts_with("file"),
        None => word.starts_with('-') && word.contains(['e', 'f']),
    }
}
