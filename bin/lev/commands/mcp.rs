//! `lev mcp`: edits the `[[mcp_servers]]` of the config, with no daemon.
//!
//! Invariant: the config is replaced whole or not at all, and no value of `env` or `headers` is ever printed.

use std::io::{ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use lev_blueprint::toml_file::{self, Document};
use lev_protocol::{Error, ErrorCode, Home, McpServer};
use serde_json::json;
use toml_edit::{Array, ArrayOfTables, DocumentMut, InlineTable, Item, Table, Value, value};

use super::usage;
use crate::terminal;

const KEY: &str = "mcp_servers";
const BOM: &str = "\u{feff}";
/// As many as Linux follows.
const MAX_LINKS: usize = 40;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Add a server: a command after `--`, or a --url
    Add(Addition),
    /// List the servers, without the values of their variables and headers
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Remove a server
    Remove { name: String },
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("target").required(true).args(["line", "command", "url"]))]
struct Addition {
    /// Its tools are called NAME__tool
    name: String,
    /// The program that speaks MCP on standard input and output, and its arguments
    #[arg(last = true, value_name = "COMMAND")]
    line: Vec<String>,
    /// The program, in place of `-- COMMAND`
    #[arg(long)]
    command: Option<String>,
    /// An argument for --command (repeats)
    #[arg(long, conflicts_with_all = ["line", "url"], allow_hyphen_values = true)]
    arg: Vec<String>,
    /// A variable for the program (repeats)
    #[arg(long, value_name = "NAME=VALUE", conflicts_with = "url")]
    env: Vec<String>,
    /// The address of a streamable HTTP server
    #[arg(long)]
    url: Option<String>,
    /// A header for --url (repeats)
    #[arg(long, value_name = "NAME: VALUE", conflicts_with_all = ["line", "command"])]
    header: Vec<String>,
}

pub fn main(home: &Home, arguments: Arguments) -> Result<(), Error> {
    match arguments.action {
        Action::Add(addition) => add(home, addition),
        Action::List { json } => Config::read(home).map(|config| list(&config.servers, json)),
        Action::Remove { name } => remove(home, &name),
    }
}

fn add(home: &Home, addition: Addition) -> Result<(), Error> {
    let name = addition.name.clone();
    let entry = addition.into_table()?;
    let _lock = lock(home)?;
    let mut config = Config::read(home)?;
    if config.servers.iter().any(|server| server.name == name) {
        return Err(Error::new(ErrorCode::WrongState, format!("there is already an MCP server named `{name}`"))
            .with_hint(format!("choose another name, or run `lev mcp remove {name}` first")));
    }
    let document = &mut config.document;
    if let Some(inline) = document.get_mut(KEY).and_then(Item::as_array_mut) {
        inline.push(entry.into_inline_table());
    } else {
        // As text, it lands below the comments that end the file.
        let mut addition = DocumentMut::new();
        addition[KEY] = Item::ArrayOfTables(ArrayOfTables::from_iter([entry]));
        let old = document.to_string();
        let gap = if old.is_empty() || old.ends_with("\n\n") {
            ""
        } else if old.ends_with('\n') {
            "\n"
        } else {
            "\n\n"
        };
        *document = format!("{old}{gap}{addition}").parse().map_err(|_| config_unfit(&config.path))?;
    }
    config.write()?;
    terminal::line(&format!("added {name} to {}", home.config().display()));
    Ok(())
}

impl Addition {
    fn into_table(self) -> Result<Table, Error> {
        if self.name.is_empty() || !self.name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '-')) {
            return Err(usage(format!("`{}` cannot name an MCP server", self.name))
                .with_hint("use letters, digits, `_` and `-`"));
        }
        let mut table = Table::new();
        table["name"] = value(self.name);
        let mut words = self.command.into_iter().chain(self.arg).chain(self.line);
        if let Some(command) = words.next() {
            if command.is_empty() {
                return Err(usage("the command is empty"));
            }
            table["command"] = value(command);
        }
        let args: Array = words.collect();
        if !args.is_empty() {
            table["args"] = value(args);
        }
        if let Some(url) = self.url {
            if !url.starts_with("http://") && !url.starts_with("https://") {
                return Err(usage("--url must start with http:// or https://"));
            }
            table["url"] = value(url);
        }
        let env = pairs(&self.env, |pair| pair.split_once('=')).ok_or_else(|| usage("--env takes NAME=VALUE"))?;
        let headers = pairs(&self.header, |pair| pair.split_once(':').map(|(name, text)| (name.trim(), text.trim())))
            .ok_or_else(|| usage("--header takes 'NAME: VALUE'"))?;
        for (key, pairs) in [("env", env), ("headers", headers)].into_iter().filter(|(_, pairs)| !pairs.is_empty()) {
            table[key] = value(pairs);
        }
        Ok(table)
    }
}

fn pairs(typed: &[String], split: impl Fn(&str) -> Option<(&str, &str)>) -> Option<InlineTable> {
    typed.iter().map(|pair| split(pair).filter(|(name, _)| !name.is_empty() && !name.contains(' '))).collect()
}

fn remove(home: &Home, name: &str) -> Result<(), Error> {
    let _lock = lock(home)?;
    let mut config = Config::read(home)?;
    if !config.servers.iter().any(|server| server.name == name) {
        return Err(Error::new(ErrorCode::NotFound, format!("there is no MCP server named `{name}`"))
            .with_hint("`lev mcp list` shows the names"));
    }
    let document = &mut config.document;
    for (index, _) in config.servers.iter().enumerate().rev().filter(|(_, server)| server.name == name) {
        match &mut document[KEY] {
            Item::Value(Value::Array(inline)) => drop(inline.remove(index)),
            Item::ArrayOfTables(_) => *document = without_table(document, index).ok_or(config_unfit(&config.path))?,
            _ => return Err(config_unfit(&config.path)),
        }
    }
    config.write()?;
    terminal::line(&format!("removed {name} from {}", home.config().display()));
    Ok(())
}

/// toml_edit drops the comments above a table with it, though they may be about anything. So they are put back.
fn without_table(document: &DocumentMut, index: usize) -> Option<DocumentMut> {
    let mut changed = document.clone();
    let tables = changed[KEY].as_array_of_tables_mut()?;
    let above = tables.get(index)?.decor().prefix().and_then(|prefix| prefix.as_str()).unwrap_or_default().to_owned();
    let mut marked = document.clone();
    let mark = "# lev mcp remove \0";
    marked[KEY].as_array_of_tables_mut()?.get_mut(index)?.decor_mut().set_prefix(mark);
    let offset = marked.to_string().find(mark)?;
    tables.remove(index);
    let mut text = changed.to_string();
    if above.contains('#') && text.is_char_boundary(offset) {
        text.insert_str(offset, &above);
    }
    text.parse().ok()
}

fn list(servers: &[McpServer], as_json: bool) {
    let transport = |server: &McpServer| {
        server.transport.clone().unwrap_or_else(|| if server.url.is_some() { "http" } else { "stdio" }.into())
    };
    if as_json {
        let row = |server: &McpServer| {
            json!({
                "name": server.name, "transport": transport(server), "command": server.command, "args": server.args,
                "url": server.url.as_deref().map(origin),
                "env": Vec::from_iter(server.env.keys()), "headers": Vec::from_iter(server.headers.keys()),
            })
        };
        return terminal::json(&servers.iter().map(row).collect::<serde_json::Value>());
    }
    if servers.is_empty() {
        terminal::aside("no MCP servers; `lev mcp add` adds one");
    }
    let width = servers.iter().map(|server| server.name.chars().count()).max().unwrap_or(0);
    for server in servers {
        let mut words: Vec<_> = server.command.iter().chain(&server.args).cloned().collect();
        words.extend(server.url.as_deref().map(origin));
        for (label, pairs) in [("env", &server.env), ("headers", &server.headers)] {
            let names: Vec<_> = pairs.keys().map(String::as_str).collect();
            words.extend((!names.is_empty()).then(|| format!("({label}: {})", names.join(", "))));
        }
        terminal::line(&format!("{:width$}  {:5}  {}", server.name, transport(server), words.join(" ")));
    }
}

/// Only the scheme, host and port. Hosted servers put keys in every other part.
fn origin(url: &str) -> String {
    let Some((scheme, rest)) = url.split_once("://") else { return "…".into() };
    let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
    format!("{scheme}://{}", authority.rsplit('@').next().unwrap_or_default())
}

fn storage(path: &Path, error: &std::io::Error) -> Error {
    Error::new(ErrorCode::Storage, format!("cannot write {}: {error}", path.display()))
}

fn config_unfit(path: &Path) -> Error {
    Error::new(ErrorCode::BadConfig, format!("cannot edit `{KEY}` in {}", path.display())).with_hint("edit it yourself")
}

/// Keeps two edits from losing one another. It is on the folder, because the file is replaced.
fn lock(home: &Home) -> Result<std::fs::File, Error> {
    let created = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(home.path());
    let folder = created.and_then(|()| std::fs::File::open(home.path()));
    folder.and_then(|folder| folder.lock().map(|()| folder)).map_err(|error| storage(home.path(), &error))
}

struct Config {
    /// Where the links lead.
    path: PathBuf,
    document: DocumentMut,
    servers: Vec<McpServer>,
    has_bom: bool,
    has_crlf: bool,
}

impl Config {
    fn read(home: &Home) -> Result<Self, Error> {
        #[derive(serde::Deserialize)]
        struct Servers {
            #[serde(default)]
            mcp_servers: Vec<McpServer>,
        }
        let bad = |why| Error::new(ErrorCode::BadConfig, why).with_hint("correct the config, and try again");
        let follow = |path: &PathBuf| Some(path.parent()?.join(path.read_link().ok()?));
        let path = std::iter::successors(Some(home.config()), follow).take(MAX_LINKS).last().unwrap_or(home.config());
        let is_new = path.metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound);
        let text = if is_new { String::new() } else { toml_file::read(&path).map_err(bad)? };
        let raw = std::fs::read_to_string(&path).unwrap_or_default();
        let name = path.display().to_string();
        let (Servers { mcp_servers }, _) = Document::parse(&name, &text).and_then(|file| file.decode()).map_err(bad)?;
        let document = text.parse().map_err(|_| config_unfit(&path))?;
        Ok(Self { path, document, servers: mcp_servers, has_bom: raw.starts_with(BOM), has_crlf: raw.contains("\r\n") })
    }

    fn write(&self) -> Result<(), Error> {
        let text = format!("{}{}", if self.has_bom { BOM } else { "" }, self.document);
        let text = if self.has_crlf { text.replace('\n', "\r\n") } else { text };
        let replace = || {
            // It is created owner-only.
            let mut file = tempfile::NamedTempFile::new_in(self.path.parent().unwrap_or(Path::new(".")))?;
            file.write_all(text.as_bytes())?;
            file.as_file().sync_all()?;
            file.persist(&self.path).map(drop).map_err(|failure| failure.error)
        };
        replace().map_err(|error| storage(&self.path, &error))
    }
}
