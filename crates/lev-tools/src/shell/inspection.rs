//! Recognises the lines that only look at the workdir, such as `git log`, `grep -r` or `wc -l *.rs`.
//!
//! Such a line runs unasked in a confinement where it can write nothing and has no network, so a mistake here cannot
//! change anything. What this file decides is what it may read.
//!
//! Invariant: no word of the line, with its globs expanded, leads to a credential or to anything outside the workdir.

use std::path::{Component, Path, PathBuf};

use globset::Glob;
use lev_process::links;

use super::analysis::DEVICES;
use super::programs::is_flag_among;
use super::syntax::{self, LinePart, Redirect};
use crate::files::credentials::{has_credential_name, is_credential};
use crate::workspace::{FileAccess, Workspace};

/// A glob with more matches is not looked through, and a line with more `cd`s is not followed.
const MAX_MATCHES: usize = 10_000;
const MAX_FOLDERS: usize = 16;

/// Programs that only read, each with the short and long flags that would have it write, run another program, wait for
/// ever, follow links or take its paths from a file.
const READERS: &[(&str, &str, &[&str])] = &[
    ("cat", "", &[]),
    ("cut", "", &[]),
    ("echo", "", &[]),
    ("grep", "R", &["dereference-recursive"]),
    ("head", "", &[]),
    ("ls", "L", &["dereference"]),
    ("nl", "", &[]),
    ("pwd", "", &[]),
    ("rg", "Lz", &["follow", "hostname-bin", "pre", "search-zip"]),
    ("sort", "o", &["compress-program", "files0-from", "output"]),
    ("tail", "Ff", &["follow"]),
    ("tr", "", &[]),
    ("wc", "", &["files0-from"]),
];
const GIT_SUBCOMMANDS: &[&str] = &[
    "blame",
    "diff",
    "grep",
    "log",
    "ls-files",
    "ls-tree",
    "merge-base",
    "rev-list",
    "rev-parse",
    "shortlog",
    "show",
    "status",
];
const GIT_BARRED_FLAGS: &[&str] = &["help", "no-index", "open-files-in-pager", "output", "show-signature"];
const GIT_BRANCH_LISTING_FLAGS: &[&str] = &["-a", "-r", "-v", "-vv", "--all", "--list", "--show-current"];
/// How those of `find`'s words start that have it do more than list.
const FIND_BARRED_WORDS: &[&str] = &["-L", "-delete", "-exec", "-files0-from", "-fls", "-follow", "-fprint", "-ok"];

/// A line that only looks at the workdir.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Inspection {
    /// It reads files that none of its words names, so the workdir's credentials must be hidden from it.
    pub searches: bool,
}

/// `None` unless the whole line only looks at the workdir. It blocks on the disk.
pub(crate) fn inspect(workspace: &Workspace, line: &str) -> Option<Inspection> {
    let parsed = syntax::parse_with_globs(line);
    if parsed.opaque || parsed.items.is_empty() {
        return None;
    }
    let mut inspector = Inspector {
        workspace,
        folders: vec![workspace.workdir.clone()],
        globs: &parsed.globs,
        found: Inspection::default(),
    };
    for item in &parsed.items {
        match item {
            LinePart::Command(words) => inspector.check_command(words)?,
            LinePart::Redirect(redirect) => inspector.check_redirect(redirect)?,
        }
    }
    Some(inspector.found)
}

/// Whether all that the line prints comes from files or from git's history, wherever those are.
pub(crate) fn only_shows_files(line: &str) -> bool {
    let shows_files = |words: &Vec<String>| match words.first().map_or("", String::as_str) {
        "git" => words.iter().any(|word| GIT_SUBCOMMANDS.contains(&word.as_str())),
        "cd" | "sed" => true,
        // It prints its own words, and may draw with them.
        "echo" => !words.iter().any(|word| word.contains('\\')),
        program => READERS.iter().any(|(name, ..)| *name == program),
    };
    let parsed = syntax::parse_with_globs(line);
    let is_shown = |item: &LinePart| match item {
        LinePart::Command(words) => shows_files(words),
        LinePart::Redirect(_) => true,
    };
    !parsed.opaque && parsed.items.iter().all(is_shown)
}

struct Inspector<'a> {
    workspace: &'a Workspace,
    /// The folders that the line may be in by now.
    folders: Vec<PathBuf>,
    /// Those of the line's words that the shell expands.
    globs: &'a [String],
    found: Inspection,
}

fn require(condition: bool) -> Option<()> {
    condition.then_some(())
}

impl Inspector<'_> {
    fn check_redirect(&self, redirect: &Redirect) -> Option<()> {
        let target = redirect.target.as_ref()?;
        if DEVICES.contains(&target.as_str()) {
            return Some(());
        }
        // bash itself opens `/dev/tcp/HOST/PORT`, which is on no disk.
        require(
            !redirect.writes && !self.globs.contains(target) && !target.starts_with('/') && self.is_harmless(target),
        )
    }

    fn check_command(&mut self, words: &[String]) -> Option<()> {
        let (program, written) = words.split_first()?;
        let mut arguments = Vec::new();
        for word in written {
            arguments.extend(self.expand(word)?);
        }
        require(arguments.iter().all(|word| self.is_harmless_argument(word)))?;

        match program.as_str() {
            "cd" => self.change_folder(&arguments),
            "find" => require(!arguments.iter().any(|word| FIND_BARRED_WORDS.iter().any(|it| word.starts_with(it)))),
            "git" => self.check_git(&arguments),
            "sed" => require(sed_only_prints(&arguments)),
            // A second operand is a file to write.
            "uniq" => require(arguments.iter().filter(|word| *word == "-" || !word.starts_with('-')).count() < 2),
            _ => self.check_reader(program, &arguments),
        }
    }

    fn check_reader(&mut self, program: &str, arguments: &[String]) -> Option<()> {
        let (_, short_flags, long_flags) = READERS.iter().find(|(name, ..)| *name == program)?;
        let has_flag = |short, long| arguments.iter().any(|word| is_flag_among(word, short, long));
        self.found.searches |= program == "rg" || (program == "grep" && has_flag("dr", &["directories", "recursive"]));
        require(!has_flag(short_flags, long_flags))
    }

    fn check_git(&mut self, arguments: &[String]) -> Option<()> {
        let arguments = arguments.strip_prefix(&["--no-pager".to_owned()]).unwrap_or(arguments);
        let (subcommand, rest) = arguments.split_first()?;
        if subcommand == "branch" {
            return require(rest.iter().all(|word| GIT_BRANCH_LISTING_FLAGS.contains(&word.as_str())));
        }
        // It reads the files themselves: the tracked ones, and outside a repository whole folders.
        self.found.searches |= subcommand == "diff" || subcommand == "grep";
        let barred_letters = if subcommand == "grep" { "O" } else { "" };
        // As in `HEAD~1:.env`, which need not be there any more.
        let names_harmless_file = |word: &String| {
            word.rsplit_once(':')
                .is_none_or(|(_, path)| self.is_harmless(path) && !has_credential_name(Path::new(path)))
        };
        let is_allowed =
            |word: &String| !is_flag_among(word, barred_letters, GIT_BARRED_FLAGS) && names_harmless_file(word);
        require(GIT_SUBCOMMANDS.contains(&subcommand.as_str()) && rest.iter().all(is_allowed))
    }

    /// bash resolves `..` by name and not through links, so only a plain descent is followed.
    fn change_folder(&mut self, arguments: &[String]) -> Option<()> {
        let [target] = arguments else { return None };
        require(!target.starts_with('-') && !target.contains("..") && self.folders.len() < MAX_FOLDERS)?;
        let entered: Vec<_> = self.folders.iter().map(|folder| folder.join(target)).collect();
        self.folders.extend(entered);
        Some(())
    }

    /// A path may hide in an argument, as in `--file=PATH` or `-fPATH`.
    fn is_harmless_argument(&self, word: &str) -> bool {
        if !self.is_harmless(word) {
            return false;
        }
        if word.starts_with("--") {
            return word.split_once('=').is_none_or(|(_, value)| self.is_harmless(value));
        }
        !word.starts_with('-') || word.char_indices().skip(2).all(|(at, _)| self.is_harmless(&word[at..]))
    }

    /// Whether a word, taken for a path, leads to nothing that exists, or to a file of the workdir that is no
    /// credential. So a pattern such as `/api/` passes.
    fn is_harmless(&self, word: &str) -> bool {
        self.folders.iter().all(|folder| {
            let Ok(place) = self.workspace.resolve_from(folder, Path::new(word), FileAccess::Read) else {
                return false;
            };
            // The command would find something else there than lev does: its own `/proc/self`, and no private `/tmp`.
            let differs = |path: &PathBuf| path.starts_with("/proc") || path.starts_with("/dev");
            if differs(&place.path)
                || links::on_the_way(folder, Path::new(word)).iter().any(differs)
                || self.workspace.own_tmp_of(&place.path).is_some()
            {
                return false;
            }
            !place.path.exists() || (place.is_open() && !self.workspace.ruleset.guards(&place.path))
        })
    }

    /// The word itself, and all that the shell may put in its place.
    fn expand(&self, word: &String) -> Option<Vec<String>> {
        let mut words = vec![word.clone()];
        if self.globs.contains(word) {
            for folder in &self.folders {
                words.extend(matches_of(folder, word)?.iter().map(|path| path.to_string_lossy().into_owned()));
            }
        }
        Some(words)
    }
}

/// The paths that a glob stands for in `folder`. `None` if they cannot all be told.
pub(super) fn matches_of(folder: &Path, glob: &str) -> Option<Vec<PathBuf>> {
    let mut matches = vec![PathBuf::new()];
    for component in Path::new(glob).components() {
        let part = match component {
            Component::Normal(part) => part.to_str()?,
            Component::CurDir => ".",
            Component::RootDir | Component::ParentDir | Component::Prefix(_) => return None,
        };
        if !part.contains(syntax::GLOB_CHARACTERS) {
            matches = matches.iter().map(|path| path.join(part)).collect();
            continue;
        }
        // An older bash lets `.*` match `..`.
        let matcher = Glob::new(part).ok()?.compile_matcher();
        require(!(part.starts_with('.') && matcher.is_match("..")))?;

        let mut next = Vec::new();
        for path in &matches {
            for entry in std::fs::read_dir(folder.join(path)).into_iter().flatten().flatten() {
                let name = entry.file_name().into_string().ok()?;
                if (part.starts_with('.') || !name.starts_with('.')) && matcher.is_match(&name) {
                    next.push(path.join(name));
                }
            }
            require(next.len() <= MAX_MATCHES)?;
        }
        matches = next;
    }
    Some(matches)
}

/// Whether `sed` with these arguments does nothing but print lines, as in `sed -n 10,20p`.
fn sed_only_prints(arguments: &[String]) -> bool {
    let has_script_flag = arguments.iter().any(|word| word == "-e");
    let mut is_script_next = !has_script_flag;
    for word in arguments {
        match word.as_str() {
            "-e" => is_script_next = true,
            "-n" | "-E" | "-r" | "-nE" | "--quiet" => {}
            flag if flag.starts_with('-') => return false,
            script if is_script_next && !script.split(';').all(is_print_command) => return false,
            _ => is_script_next = false,
        }
    }
    true
}

/// Whether one command of `sed` is `p`, `q` or `=` after addresses: numbers, `$` and `/patterns/`.
fn is_print_command(command: &str) -> bool {
    let Some(addresses) = command.trim().strip_suffix(['p', 'q', '=']) else { return command.trim().is_empty() };
    let pieces: Vec<_> = addresses.split('/').collect();
    let is_number = |piece: &&str| piece.chars().all(|c| c.is_ascii_digit() || ",$+~ ".contains(c));
    // With these, a slash need not end its pattern.
    let is_plain_pattern = |piece: &&str| !piece.ends_with('\\') && !piece.contains(['[', '\n']);
    pieces.len() % 2 == 1
        && pieces.iter().step_by(2).all(is_number)
        && pieces.iter().skip(1).step_by(2).all(is_plain_pattern)
}

/// Every file in the workdir that holds credentials, or that a rule keeps from being read. It blocks on the disk.
pub(crate) fn credentials_in(workspace: &Workspace) -> Vec<PathBuf> {
    let mut found = Vec::new();
    let mut walk = walkdir::WalkDir::new(&workspace.workdir).into_iter();
    while let Some(entry) = walk.next() {
        let Ok(entry) = entry else { continue };
        if workspace.ruleset.guards_itself(entry.path()) {
            if entry.file_type().is_dir() {
                walk.skip_current_dir();
            }
        } else if !entry.file_type().is_file() || !is_credential(workspace, entry.path()) {
            continue;
        }
        // A confinement names its paths in UTF-8, so another name is hidden with its folder.
        found.extend(entry.path().ancestors().find_map(Path::to_str).map(PathBuf::from));
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::Project;

    fn project() -> Project {
        let project = Project::new();
        for name in ["notes.txt", "src/a.rs", ".env", "keys/prod.env", ".git/HEAD", "../outside"] {
            project.write(name, "text");
        }
        std::os::unix::fs::symlink("../../outside", project.workspace.workdir.join("src/link.md")).unwrap();
        project
    }

    #[test]
    fn everyday_reading_is_recognised() {
        let project = project();
        let lines = [
            ("git status --short && git --no-pager log --oneline -3 main..HEAD~2", false),
            ("git diff --stat HEAD^ -- src; git show HEAD:notes.txt; git blame -L 1,5 notes.txt", true),
            ("git branch --show-current", false),
            ("git grep -n text -- src", true),
            ("git merge-base main HEAD", false),
            ("sed -n '1,5p;$p' notes.txt | nl", false),
            ("sed -n -e '/^fn /,/^}/p' src/a.rs", false),
            ("find . -name '*.txt' -not -path './.git/*' | sort | uniq -c | head -5", false),
            ("cd src && wc -l *.rs 2>/dev/null", false),
            ("cat src/*.rs < notes.txt", false),
            ("grep -rn '/api/v1' --include=*.rs . 2>&1", true),
            ("rg -n 'a|b' -g '*.rs'", true),
        ];
        for (line, searches) in lines {
            assert_eq!(inspect(&project.workspace, line), Some(Inspection { searches }), "{line}");
        }
    }

    #[test]
    fn whatever_writes_runs_or_reads_elsewhere_is_not() {
        let project = project();
        project.write("odd/-delete", "");
        project.write("log/a", "");
        let lines = [
            "git status; make",
            "git commit -m x",
            "git branch new",
            "git -c core.pager=x log",
            "git -C lo? -c alias.x=!id x",
            "git diff --output=a",
            "git diff --no-index . src",
            "git show HEAD:.env",
            "git grep -nOcat a",
            "git grep --open=cat a",
            "sed -i s/a/b/ notes.txt",
            "sed -n '1r /etc/passwd' notes.txt",
            "sed -n '1e id;p' notes.txt",
            "sed -n -e 1p -e 'w a' notes.txt",
            "sed -n '/a/w/p' notes.txt",
            "find . -delete",
            "find . -exec cat {} +",
            "find -L .",
            "find ..",
            "cd odd && find . *",
            "grep -R a .",
            "grep -r a /etc",
            "grep -f../outside a",
            "grep --file=.env a",
            "rg --pre cat a",
            "cat src/*.md",
            "cat keys/*",
            "cat .e*",
            "cat .*/outside",
            "cat ../*",
            "cat ~/a",
            "cat $HOME/a",
            "cat /proc/self/environ",
            "cat < /dev/tcp/127.0.0.1/1",
            "cat notes.txt > copy",
            "sort -o a notes.txt",
            "uniq notes.txt a",
            "tail -f notes.txt",
            "cd .. && ls",
            "c?t notes.txt",
        ];
        for line in lines {
            assert_eq!(inspect(&project.workspace, line), None, "{line}");
        }
    }

    #[test]
    fn credentials_are_found_wherever_they_lie() {
        let project = project();
        project.write(".gitignore", "keys");
        let mut found = credentials_in(&project.workspace);
        found.sort();
        assert_eq!(found, [".env", "keys/prod.env"].map(|name| project.workspace.workdir.join(name)));
    }
}
