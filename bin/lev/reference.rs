//! Keeps `docs/reference/commands.md` in step with the command line, in both directions.
//!
//! A command has a row in the page's first table, which links to its section. That section names each of its
//! subcommands and flags. A flag that is the same as one of `lev run` may be left to a link to that section.

use std::collections::{BTreeMap, BTreeSet};

use clap::{Arg, Command, CommandFactory};
use pulldown_cmark::{CodeBlockKind, Event, HeadingLevel, Options, Parser, Tag, TagEnd};

/// Every command that `--help` shows, with its path, such as `lev mcp add`.
pub fn commands() -> Vec<(String, Command)> {
    fn below(path: String, command: &Command) -> Vec<(String, Command)> {
        let shown = command.get_subcommands().filter(|inner| !inner.is_hide_set());
        let inner = shown.flat_map(|inner| below(format!("{path} {}", inner.get_name()), inner));
        [(path.clone(), command.clone())].into_iter().chain(inner).collect()
    }
    below("lev".into(), &crate::Arguments::command())
}

fn names(flag: &Arg) -> Vec<String> {
    let long = flag.get_long().into_iter().chain(flag.get_all_aliases().unwrap_or_default());
    long.map(|name| format!("--{name}")).chain(flag.get_short().map(|letter| format!("-{letter}"))).collect()
}

#[derive(Default)]
struct Section {
    /// Its code spans, and the lines of its shell examples.
    code: Vec<String>,
    links: Vec<String>,
}

impl Section {
    fn words(&self) -> BTreeSet<&str> {
        self.code.iter().flat_map(|code| words(code)).collect()
    }
}

fn words(code: &str) -> impl Iterator<Item = &str> {
    code.split(|c: char| !c.is_alphanumeric() && c != '-').filter(|word| !word.is_empty())
}

struct Page {
    /// The anchor that each command's row links to.
    rows: BTreeMap<String, String>,
    sections: BTreeMap<String, Section>,
}

impl Page {
    fn parse(text: &str) -> Self {
        let mut page = Self { rows: BTreeMap::new(), sections: BTreeMap::new() };
        let mut anchor = String::new();
        let mut link = None;
        let mut in_heading = false;
        let mut in_example = false;
        for event in Parser::new_ext(text, Options::ENABLE_TABLES) {
            let section = page.sections.entry(anchor.clone()).or_default();
            match event {
                Event::Start(Tag::Heading { level: HeadingLevel::H2, .. }) => in_heading = true,
                Event::Text(title) if std::mem::take(&mut in_heading) => {
                    anchor = format!("#{}", title.to_lowercase().replace(' ', "-").replace(',', ""));
                }
                Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(language))) => in_example = &*language == "sh",
                Event::End(TagEnd::CodeBlock) => in_example = false,
                Event::Text(lines) if in_example => section.code.extend(lines.lines().map(Into::into)),
                Event::Start(Tag::Link { dest_url, .. }) => {
                    section.links.push(dest_url.to_string());
                    link = Some(dest_url.to_string());
                }
                Event::End(TagEnd::Link) => link = None,
                Event::Code(code) => match link.clone() {
                    // Before the first section, a link is a row of the table.
                    Some(link) if anchor.is_empty() => {
                        page.rows.insert(code.to_string(), link);
                    }
                    _ => section.code.push(code.to_string()),
                },
                _ => {}
            }
        }
        page
    }

    fn missing(&self, commands: &[(String, Command)]) -> Vec<String> {
        let run = &commands.iter().find(|(path, _)| path == "lev run").unwrap().1;
        let mut faults = Vec::new();
        for (path, command) in &commands[1..] {
            let Some(section) = self.rows.get(path.split(' ').nth(1).unwrap()).and_then(|it| self.sections.get(it))
            else {
                faults.push(format!("`{path}` has no row that links to a section of this page"));
                continue;
            };
            if !section.code.iter().any(|code| format!("{code} ").contains(&format!("{path} "))) {
                faults.push(format!("`{path}` is not in its section"));
            }
            let defers = path != "lev run" && section.links.iter().any(|link| link == "#lev-run");
            let is_runs = |flag: &Arg| run.get_arguments().any(|it| it == flag && it.get_help() == flag.get_help());
            let flags = command.get_arguments().filter(|flag| !(flag.is_hide_set() || defers && is_runs(flag)));
            let wanted = flags.flat_map(names).chain(command.get_all_aliases().map(Into::into));
            let said = section.words();
            faults.extend(
                wanted.filter(|it| !said.contains(&**it)).map(|it| format!("`{path} {it}` is not in its section")),
            );
        }
        faults
    }

    fn gone(&self, commands: &[(String, Command)]) -> Vec<String> {
        let find = |path: &str| commands.iter().find(|(known, _)| known == path).map(|(_, command)| command);
        let flags_of = |name: &str| -> Vec<String> {
            let family = commands.iter().filter(|(path, _)| path.split(' ').nth(1) == Some(name));
            family.flat_map(|(_, command)| command.get_arguments().flat_map(names)).collect()
        };
        let rows = self.rows.keys().filter(|name| find(&format!("lev {name}")).is_none());
        let mut faults: Vec<_> = rows.map(|name| format!("there is no `lev {name}`")).collect();
        for (anchor, section) in &self.sections {
            let owners: Vec<_> =
                self.rows.iter().filter(|(_, link)| *link == anchor).map(|(name, _)| &**name).collect();
            for code in &section.code {
                let said: Vec<_> = words(code).collect();
                let is_name = |word: &str| word.starts_with(|c: char| c.is_ascii_lowercase());
                let (owners, has_inputs) = match said[..] {
                    ["lev", name, ref rest @ ..] if is_name(name) => {
                        let command = find(&format!("lev {name}"));
                        let action =
                            rest.first().filter(|it| is_name(it) && command.is_some_and(Command::has_subcommands));
                        let path = ["lev", name].iter().chain(action).copied().collect::<Vec<_>>().join(" ");
                        if find(&path).is_none() {
                            faults.push(format!("there is no `{path}`"));
                        }
                        (vec![name], name == "run" && rest.first().is_some_and(|agent| is_name(agent)))
                    }
                    [name, ..] if find(&format!("lev {name}")).is_some() => (vec![name], false),
                    _ if owners.is_empty() => (self.rows.keys().map(String::as_str).collect(), false),
                    _ => (owners.clone(), false),
                };
                let mut known: Vec<_> = owners.iter().flat_map(|name| flags_of(name)).collect();
                if anchor == "#the-chat" {
                    known = commands[0].1.get_arguments().flat_map(names).collect();
                }
                let is_flag = |word: &&&str| word.starts_with('-') && is_name(word.trim_start_matches('-'));
                // A flag that ends in a dash stands for all that start so.
                let exists = |word: &str| {
                    ["--help", "--fleet"].contains(&word)
                        || known.iter().any(|it| it == word || (word.ends_with('-') && it.starts_with(word)))
                };
                let gone = said.iter().filter(is_flag).filter(|word| !has_inputs && !exists(word));
                faults.extend(gone.map(|flag| format!("{anchor} names `{flag}`, which its command does not have")));
            }
        }
        faults
    }
}

fn page() -> String {
    std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/reference/commands.md")).unwrap()
}

fn faults(text: &str) -> Vec<String> {
    let page = Page::parse(text);
    let commands = commands();
    [page.missing(&commands), page.gone(&commands)].concat()
}

#[test]
fn every_command_and_flag_is_in_the_reference_and_nothing_in_it_is_gone() {
    let faults = faults(&page());
    assert!(faults.is_empty(), "docs/reference/commands.md is out of step:\n{}", faults.join("\n"));
}

#[test]
fn a_reference_that_has_drifted_is_found_out() {
    let before = faults(&page());
    let drifted = page().replace("--no-follow", "--once").replace("mcp list", "mcp show");
    let found: BTreeSet<_> = faults(&drifted).into_iter().filter(|fault| !before.contains(fault)).collect();
    let expected = [
        "#lev-events names `--once`, which its command does not have",
        "`lev events --no-follow` is not in its section",
        "`lev mcp list` is not in its section",
        "there is no `lev mcp show`",
    ];
    assert_eq!(Vec::from_iter(found), expected);
}
