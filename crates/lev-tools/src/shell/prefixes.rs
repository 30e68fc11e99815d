//! What may stand before a command and leave it the same command: a harmless variable, or a program such as `timeout`.
//!
//! Invariant: only a form that is known in full is passed over.

/// Variables that change how a program prints or reports, and cannot make it load or run anything.
const HARMLESS_VARIABLES: &[&str] = &[
    "CARGO_INCREMENTAL",
    "CARGO_TERM_COLOR",
    "CGO_ENABLED",
    "CI",
    "CLICOLOR",
    "COLUMNS",
    "FORCE_COLOR",
    "GOARCH",
    "GOOS",
    "LANG",
    "LC_ALL",
    "NO_COLOR",
    "PYTHONDONTWRITEBYTECODE",
    "PYTHONHASHSEED",
    "PYTHONUNBUFFERED",
    "PYTHONUTF8",
    "RUST_BACKTRACE",
    "RUST_LOG",
    "RUST_TEST_THREADS",
    "TERM",
    "TZ",
];
/// These choose an application's database and servers, so only their values for tests are harmless.
const ENVIRONMENT_NAMES: &[&str] = &["APP_ENV", "MIX_ENV", "NODE_ENV", "RACK_ENV", "RAILS_ENV"];

/// Whether `NAME=value`, as it is written, may be passed over. A test runner loads the project's code anyway.
pub(super) fn is_harmless_assignment(written: &str, is_before_test_runner: bool) -> bool {
    let Some((name, value)) = written.split_once('=') else { return false };
    let has_only = |marks: &str| value.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c));
    if name == "PYTHONPATH" {
        let stays_inside = |folder: &str| !folder.starts_with('/') && !folder.contains("..");
        return is_before_test_runner && has_only("_-./:") && value.split(':').all(stays_inside);
    }
    (ENVIRONMENT_NAMES.contains(&name) && value == "test") || (HARMLESS_VARIABLES.contains(&name) && has_only("_-.,=:"))
}

/// The command without the programs before it that only time it or set its priority.
pub(super) fn unwrapped(mut words: &[String]) -> &[String] {
    while let Some(inner) = wrapped_command(words) {
        words = inner;
    }
    words
}

pub(super) fn wrapped_command(words: &[String]) -> Option<&[String]> {
    let is_number =
        |word: &str| word.trim_end_matches(['s', 'm', 'h']).parse::<f64>().is_ok_and(|number| number >= 0.0);
    let is_buffering = |word: &&String| ["-oL", "-eL", "-o0", "-e0", "-i0"].contains(&word.as_str());
    let start: Vec<&str> = words.iter().take(4).map(String::as_str).collect();
    let count = match start[..] {
        ["timeout", "-k", grace, limit] if is_number(grace) && is_number(limit) => 4,
        ["timeout", limit, ..] if is_number(limit) => 2,
        ["nice", "-n", priority, ..] if is_number(priority) => 3,
        ["stdbuf", ..] => 1 + words[1..].iter().take_while(is_buffering).count(),
        ["builtin" | "command" | "nice" | "nohup" | "time", ..] => 1,
        _ => return None,
    };
    let inner = &words[count..];
    // After `time`, bash takes a word with `=` for a variable, and a keyword such as `coproc` for itself.
    let is_program = !inner.first()?.starts_with('-') && !inner[0].contains('=');
    if is_program { Some(inner) } else { None }
}
