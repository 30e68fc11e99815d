//! Lists what a project's file brings that can act, and looks up whether the user trusts it.
//!
//! Invariant: an answer is bound to the very text that was shown, so whatever changes that text is asked about again.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fmt::Write;
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use lev_core::{TrustQuestion, TrustSubject};
use lev_protocol::{CHECKOUT_PREFIX, McpServer, TrustRecord};
use lev_tools::mcp::variables;
use sha2::{Digest, Sha256};

/// A larger file that a command names is not bound by its content.
const MAX_BOUND_FILE_BYTES: u64 = 64 << 20;
/// Nor is one of these. They change with everyday work, and each change would ask again.
const DATA_EXTENSIONS: &[&str] = &["csv", "db", "json", "lock", "log", "md", "sqlite", "toml", "txt", "yaml", "yml"];
/// It stands between a file's path and the part of the file that an answer is about.
const PART_MARK: &str = " #";

/// SHA-256, in hex.
pub fn digest(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// `word` as it must be typed in a shell.
pub fn shell_quoted(word: &str) -> String {
    let is_plain = !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "_-./:=,".contains(c));
    if is_plain { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

/// The name under which the answer about one part of a file is kept, apart from those about its other parts.
pub(super) fn part_of(file: &Path, part: &str) -> PathBuf {
    format!("{}{PART_MARK}{}", file.display(), part.replace('/', "\u{2215}")).into()
}

/// The file that a remembered answer is about, be it only about a part of it.
pub fn file_of_record(name: &Path) -> PathBuf {
    let part = name.file_name().and_then(|last| last.to_str()?.split_once(PART_MARK));
    part.map_or_else(|| name.to_owned(), |(file, _)| name.with_file_name(file))
}

/// All that one file brings that waits for trust.
#[derive(Clone, Debug, PartialEq)]
pub struct Inventory {
    pub file: PathBuf,
    /// The text that the user is shown. It is empty if there is nothing to trust.
    pub shown: String,
    pub digest: String,
}

/// Collects the entries of an [`Inventory`].
#[derive(Default)]
pub struct InventoryBuilder {
    items: Vec<String>,
    /// The words of its commands, which may name files.
    command_words: Vec<String>,
}

impl InventoryBuilder {
    /// Adds a text of the project's. It is indented, so that none of it can pass for a heading.
    pub fn add(&mut self, heading: &str, text: &str) {
        let mut item = format!("{}:\n", heading.replace('\n', "\\n"));
        for line in text.lines() {
            let _ = writeln!(item, "    {line}");
        }
        self.items.push(item);
    }

    /// Adds a line in lev's own words.
    pub fn add_fact(&mut self, fact: &str) {
        self.items.push(format!("{fact}\n"));
    }

    pub fn add_command(&mut self, heading: &str, line: &str) {
        self.add(heading, line);
        self.command_words.push(line.to_owned());
    }

    /// Also binds the files that this text names.
    pub(super) fn bind(&mut self, words: String) {
        self.command_words.push(words);
    }

    pub fn add_server(&mut self, server: &McpServer) {
        self.add(&format!("The MCP server `{}`", server.name), &describe_server(server));
        self.command_words.extend(server.command.iter().chain(&server.args).map(|word| without_variables(word)));
    }

    /// Adds the hashes of the project's files that the commands name, since `python3 server.py` is only as good as
    /// that file. A name is looked for in each of `folders`, and the first file counts. It blocks on the disk.
    pub fn build(mut self, file: &Path, folders: &[&Path]) -> Inventory {
        let mut named = Vec::new();
        for name in names_in(&self.command_words) {
            let is_the_projects =
                |path: &PathBuf| folders.iter().copied().chain(file.parent()).any(|it| path.starts_with(it));
            let mut places = folders.iter().map(|folder| folder.join(&name)).filter(is_the_projects);
            if let Some(content) =
                places.find(|path| is_bound_by_content(path)).and_then(|path| std::fs::read(path).ok())
            {
                named.push(format!("{name} (SHA-256 {})", &digest(&content)[..32]));
            }
        }
        if !named.is_empty() {
            self.add("Files of the project that these commands name", &named.join("\n"));
        }
        let shown = self.items.join("\n").trim_end().to_owned();
        Inventory { file: file.to_owned(), digest: digest(shown.as_bytes()), shown }
    }
}

impl Inventory {
    /// The texts, each under the name of its file.
    pub fn headed<'a>(inventories: impl IntoIterator<Item = &'a Self>) -> String {
        let mut by_file = IndexMap::<PathBuf, Vec<&str>>::new();
        for inventory in inventories {
            by_file.entry(file_of_record(&inventory.file)).or_default().push(&inventory.shown);
        }
        let mut sections = Vec::new();
        for (file, texts) in by_file {
            sections.push(format!("In {}:\n{}", file.display().to_string().replace('\n', "\\n"), texts.join("\n\n")));
        }
        sections.join("\n\n")
    }

    /// The record of the user's answer about it.
    pub fn record(&self, is_trusted: bool) -> TrustRecord {
        let Self { file, shown, digest } = self.clone();
        TrustRecord { blueprint: file, digest, trusted: is_trusted, shown }
    }
}

/// The answers that the user has given.
#[derive(Clone, Default)]
pub struct TrustAnswers(pub Vec<TrustRecord>);

impl TrustAnswers {
    /// What the user has said of this very text, if anything. What brings nothing needs no answer.
    pub fn verdict(&self, inventory: &Inventory) -> Option<bool> {
        if inventory.shown.is_empty() {
            return Some(true);
        }
        let of_this_text = || self.0.iter().filter(|record| record.digest == inventory.digest);
        let own = of_this_text().find(|record| record.blueprint == inventory.file);
        let at_other_commit =
            || of_this_text().find(|record| differ_only_in_commit(&record.blueprint, &inventory.file));
        own.or_else(at_other_commit).map(|record| record.trusted)
    }

    /// Whether a file may act. One of the user's own has no inventory.
    pub fn permits(&self, inventory: Option<&Inventory>) -> bool {
        inventory.is_none_or(|inventory| self.verdict(inventory) == Some(true))
    }

    /// The question about those of the inventories that have no answer yet.
    pub fn question(&self, inventories: &[Inventory]) -> Option<TrustQuestion> {
        let open: Vec<_> = inventories.iter().filter(|inventory| self.verdict(inventory).is_none()).collect();
        let mut subjects = open.iter().map(|it| TrustSubject::new(it.file.clone(), it.digest.clone()));
        let mut subject = subjects.next()?;
        subject.others = subjects.collect();
        Some(TrustQuestion { subject, shown: Inventory::headed(open) })
    }
}

/// A fleet's machine checks each commit of a project out in a folder of its own. An answer holds for all of them.
fn differ_only_in_commit(one: &Path, other: &Path) -> bool {
    let is_checkout = |name: &OsStr| name.as_encoded_bytes().starts_with(CHECKOUT_PREFIX.as_bytes());
    one.iter().count() == other.iter().count()
        && one.iter().zip(other).all(|(one, other)| one == other || (is_checkout(one) && is_checkout(other)))
}

fn describe_server(server: &McpServer) -> String {
    let mut lines = Vec::new();
    if let Some(command) = &server.command {
        let words = [command].into_iter().chain(&server.args).map(|word| shell_quoted(word));
        lines.push(words.collect::<Vec<_>>().join(" "));
    }
    if let Some(url) = &server.url {
        lines.push(url.clone());
    }
    lines.extend(server.env.iter().map(|(name, value)| format!("with {name}={}", serde_json::json!(value))));
    lines.extend(server.headers.iter().map(|(name, value)| format!("with {name}: {}", serde_json::json!(value))));
    let names = Vec::from_iter(variables::named_in(server));
    if !names.is_empty() {
        lines.push(format!("which is given the values of your variables {}", names.join(", ")));
    }
    lines.join("\n")
}

/// Sets apart the files that a word may name through a variable, as `${PWD}/server.py` and `${MAIN:-server.py}` do.
fn without_variables(word: &str) -> String {
    if word.contains("${") { word.replace("}/", " ").replace(":-", " ").replace('}', " ") } else { word.to_owned() }
}

/// The paths that these words may stand for. A word may be a whole shell line, a flag with its value, or a module.
fn names_in(words: &[String]) -> BTreeSet<String> {
    let is_separator = |c: char| c.is_whitespace() || "=;&|\"'".contains(c);
    let mut names = BTreeSet::new();
    for name in words.iter().flat_map(|word| word.split(is_separator).chain([word.as_str()])) {
        let module = name.replace('.', "/");
        names.extend([name.to_owned(), format!("{module}.py"), format!("{module}/__main__.py")]);
    }
    names
}

fn is_bound_by_content(path: &Path) -> bool {
    let is_data = path.extension().is_some_and(|extension| DATA_EXTENSIONS.iter().any(|data| extension == *data));
    !is_data && path.metadata().is_ok_and(|file| file.is_file() && file.len() <= MAX_BOUND_FILE_BYTES)
}

/// The words of a shell line, with a path that starts at a variable or a substitution taken as a relative one.
/// `"$CLAUDE_PROJECT_DIR"/.claude/hooks/a.sh` and `$(git rev-parse --show-toplevel)/a.sh` are written so.
pub(super) fn with_relative_paths(line: &str) -> Vec<String> {
    let words = shlex::split(line).unwrap_or_else(|| line.split_whitespace().map(str::to_owned).collect());
    let relative = |word: &String| match word.split_once('/') {
        Some((start, rest)) if start.contains(['$', ')']) => rest.trim_end_matches(')').to_owned(),
        Some(_) | None => word.trim_end_matches(')').to_owned(),
    };
    words.iter().map(relative).collect()
}
