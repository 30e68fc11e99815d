//! Recognises the commands that run a project's tests, so that one grant covers a runner with any choice of tests.

use super::programs::{is_flag_among, name_of};

/// The first words of each runner's command, and the flags with which it would overwrite a path or run another program.
/// A runner's own program may be given by its path.
const RUNNERS: &[(&str, &str, &[&str])] = &[
    ("pytest", "o", &["basetemp", "debug", "junit", "log-file", "override-ini"]),
    ("unittest", "", &[]),
    ("jest", "", &["cacheDirectory", "clearCache", "coverageDirectory", "outputFile"]),
    ("vitest", "", &["coverage.reportsDirectory", "outputFile"]),
    ("mocha", "O", &["reporter-option"]),
    ("rspec", "o", &["out"]),
    ("phpunit", "", &["coverage-", "log-"]),
    ("node --test", "ep", &["eval", "import", "loader", "print", "test-reporter-destination"]),
];
/// Go writes its flags with one dash.
const GO_DRASTIC_FLAGS: &[&str] =
    &["exec", "flags", "modfile", "output", "overlay", "pkgdir", "profile", "tool", "trace"];
/// What starts a runner in the project's own environment.
const LAUNCHERS: &[&str] = &["bundle exec", "npx", "pdm run", "pipenv run", "pnpm exec", "poetry run", "uv run"];
const PACKAGE_MANAGERS: &[&str] = &["bun", "npm", "pnpm", "yarn"];

/// A command that runs tests.
pub(super) struct TestCommand {
    /// How many of its words name the runner.
    pub length: usize,
    /// It has a flag with which it does more than that.
    pub is_drastic: bool,
}

pub(super) fn recognise(words: &[String]) -> Option<TestCommand> {
    let launcher = LAUNCHERS.iter().find_map(|launcher| length_of(launcher, words)).unwrap_or(0);
    let start = launcher + length_of_python(&words[launcher..]);
    for (runner, short_flags, long_flags) in RUNNERS {
        if let Some(length) = length_of(runner, &words[start..]) {
            let length = start + length;
            // `--coverage` is not short for a longer flag here, as it would be to pytest.
            let is_drastic = |word: &String| word != "--coverage" && is_flag_among(word, short_flags, long_flags);
            return Some(TestCommand { length, is_drastic: words[length..].iter().any(is_drastic) });
        }
    }
    if let Some(length) = length_of("go test", words) {
        return Some(TestCommand { length, is_drastic: words.iter().any(|word| is_drastic_for_go(word)) });
    }
    script_of_tests(words)
}

/// The number of words in `start`, if the command begins with them.
pub(super) fn length_of(start: &str, words: &[String]) -> Option<usize> {
    let (program, arguments) = words.split_first()?;
    let wanted: Vec<&str> = start.split(' ').collect();
    let fits = name_of(program) == wanted[0] && arguments.get(..wanted.len() - 1)? == &wanted[1..];
    if fits { Some(wanted.len()) } else { None }
}

/// The number of words in a `python -m` at the start, or 0.
fn length_of_python(words: &[String]) -> usize {
    let [program, flag, ..] = words else { return 0 };
    let version = name_of(program).strip_prefix("python");
    let is_python = version.is_some_and(|version| version.chars().all(|c| c.is_ascii_digit() || c == '.'));
    if is_python && flag == "-m" { 2 } else { 0 }
}

fn is_drastic_for_go(word: &str) -> bool {
    let Some(flag) = word.strip_prefix('-') else { return false };
    let name = flag.trim_start_matches('-').split('=').next().unwrap_or_default();
    name == "o" || name == "C" || GO_DRASTIC_FLAGS.iter().any(|drastic| name.contains(drastic))
}

/// `npm run test` and the like. Before a `--`, a flag is the package manager's, and may choose another shell.
fn script_of_tests(words: &[String]) -> Option<TestCommand> {
    let [manager, run, script, arguments @ ..] = words else { return None };
    let is_test = script == "test" || script.starts_with("test:");
    if !PACKAGE_MANAGERS.contains(&manager.as_str()) || run != "run" || !is_test {
        return None;
    }
    let mut own = arguments.iter().take_while(|word| *word != "--");
    Some(TestCommand { length: 3, is_drastic: own.any(|word| word.starts_with('-')) })
}
