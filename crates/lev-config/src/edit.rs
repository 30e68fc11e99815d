//! Edits `config.toml` in place, with no daemon.
//!
//! Invariant: the file is replaced whole or not at all, only its owner can read it, and whatever an edit does not name
//! stays as it was written.

use std::io::{ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use lev_blueprint::toml_file::{self, Document};
use lev_models::ProviderConfig;
use lev_protocol::{Error, ErrorCode, Home, HostPattern, McpServer};
use toml_edit::{Array, ArrayOfTables, DocumentMut, Item, Table, TableLike, Value};

use crate::file::ConfigCheck;

const BOM: &str = "\u{feff}";
/// As many as Linux follows.
const MAX_LINKS: usize = 40;

fn storage(path: &Path, error: &std::io::Error) -> Error {
    Error::new(ErrorCode::Storage, format!("cannot write {}: {error}", path.display()))
}

fn broken(why: String) -> Error {
    Error::new(ErrorCode::BadConfig, why).with_hint("correct the config, and try again")
}

/// The config as a document that can be edited, with its comments and layout.
#[derive(Clone)]
pub struct ConfigFile {
    /// The file's real place, with links followed.
    pub path: PathBuf,
    pub document: DocumentMut,
    has_bom: bool,
    has_crlf: bool,
}

impl ConfigFile {
    /// Keeps two edits from losing one another. The lock is on the folder, because the file is replaced.
    pub fn lock(home: &Home) -> Result<std::fs::File, Error> {
        let failed = |error| storage(home.path(), &error);
        std::fs::DirBuilder::new().recursive(true).mode(0o700).create(home.path()).map_err(failed)?;
        let folder = std::fs::File::open(home.path()).map_err(failed)?;
        folder.lock().map_err(failed)?;
        Ok(folder)
    }

    /// Fails only if the file is not TOML. A missing file gives an empty document.
    pub fn read(home: &Home) -> Result<Self, Error> {
        let follow = |path: &PathBuf| Some(path.parent()?.join(path.read_link().ok()?));
        let path = std::iter::successors(Some(home.config()), follow).take(MAX_LINKS).last().unwrap_or(home.config());
        let is_new = path.metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound);
        let text = if is_new { String::new() } else { toml_file::read(&path).map_err(broken)? };
        let raw = std::fs::read_to_string(&path).unwrap_or_default();
        // The editor's own complaint would quote the line, which may hold a key.
        let name = path.display().to_string();
        Document::parse(&name, &text).map_err(broken)?;
        let document = text.parse().map_err(|_| broken(format!("{name} is not TOML that lev can edit")))?;
        Ok(Self { path, document, has_bom: raw.starts_with(BOM), has_crlf: raw.contains("\r\n") })
    }

    pub fn decode<T: serde::de::DeserializeOwned>(&self) -> Result<T, Error> {
        let name = self.path.display().to_string();
        let text = self.document.to_string();
        let document = Document::parse(&name, &text).map_err(broken)?;
        let (value, _unknown_keys) = document.decode().map_err(broken)?;
        Ok(value)
    }

    /// Decodes only `mcp_servers`, so a wrong value elsewhere in the config does no harm.
    pub fn mcp_servers(&self) -> Result<Vec<McpServer>, Error> {
        #[derive(serde::Deserialize)]
        struct File {
            #[serde(default)]
            mcp_servers: Vec<McpServer>,
        }

        Ok(self.decode::<File>()?.mcp_servers)
    }

    /// The providers that the document sets up. Fails if the daemon would refuse the file.
    pub fn providers(&self) -> Result<ProviderConfig, Error> {
        let check = ConfigCheck::of(&self.path, &self.document.to_string()).map_err(broken)?;
        Ok(check.providers)
    }

    /// The error for a key that is written in a way that lev cannot edit.
    pub fn cannot_edit(&self, key: &str) -> Error {
        Error::new(ErrorCode::BadConfig, format!("cannot edit `{key}` in {}", self.path.display()))
            .with_hint("edit it yourself")
    }

    pub fn get(&self, key: &[impl AsRef<str>]) -> Option<&Item> {
        key.iter().try_fold(self.document.as_item(), |item, part| item.get(part.as_ref()))
    }

    /// Sets a key. A value that is replaced leaves its place and its comments to the new one.
    pub fn set(&mut self, key: &[impl AsRef<str>], mut value: Value) -> Result<(), Error> {
        let key: Vec<_> = key.iter().map(AsRef::as_ref).collect();
        let (name, tables) = key.split_last().expect("a key has a name");
        let lacks_heading = |item: &Item| item.as_table().is_some_and(|it| it.is_implicit() && !it.is_dotted());
        let mut above = (0..tables.len()).filter_map(|depth| self.get(&tables[..depth]));
        let is_open = above.all(|item| item.as_table().is_some_and(|table| !table.is_dotted()));
        if !tables.is_empty() && is_open && self.get(tables).is_none_or(lacks_heading) {
            let mut addition = DocumentMut::new();
            table_at(&mut addition, tables).ok_or_else(|| self.cannot_edit(name))?.insert(name, value.into());
            return self.append(&addition, name);
        }
        if tables.is_empty() && self.document.get_values().is_empty() && !self.document.is_empty() {
            // The first plain key comes to stand above the tables, and a blank line should part them.
            self.document = format!("\n{}", self.document).parse().map_err(|_| self.cannot_edit(name))?;
        }
        let cannot_edit = self.cannot_edit(name);
        let table = table_at(&mut self.document, tables).ok_or(cannot_edit)?;
        match table.get_mut(name).and_then(Item::as_value_mut) {
            Some(old) => {
                *value.decor_mut() = old.decor().clone();
                *old = value;
            }
            None => {
                table.insert(name, value.into());
            }
        }
        Ok(())
    }

    /// Adds to `sandbox.allow_hosts`, unless the list has this entry.
    pub fn allow_host(&mut self, host: &HostPattern) -> Result<(), Error> {
        let key = ["sandbox", "allow_hosts"];
        let mut hosts = match self.get(&key) {
            Some(item) => item.as_array().ok_or_else(|| self.cannot_edit("allow_hosts"))?.clone(),
            None => Array::new(),
        };
        let entry = host.to_string();
        if !hosts.iter().any(|listed| listed.as_str() == Some(&entry)) {
            hosts.push(entry);
        }
        self.set(&key, hosts.into())
    }

    /// Adds to a list of tables, whichever way that is written.
    pub fn push(&mut self, key: &str, entry: Table) -> Result<(), Error> {
        if let Some(inline) = self.document.get_mut(key).and_then(Item::as_array_mut) {
            inline.push(entry.into_inline_table());
            return Ok(());
        }
        let mut addition = DocumentMut::new();
        addition[key] = Item::ArrayOfTables(ArrayOfTables::from_iter([entry]));
        self.append(&addition, key)
    }

    /// Adds to the end of the file. It is added as text, so that it lands below the comments that end the file.
    fn append(&mut self, addition: &DocumentMut, key: &str) -> Result<(), Error> {
        let old = self.document.to_string();
        let gap = if old.is_empty() || old.ends_with("\n\n") {
            ""
        } else if old.ends_with('\n') {
            "\n"
        } else {
            "\n\n"
        };
        self.document = format!("{old}{gap}{addition}").parse().map_err(|_| self.cannot_edit(key))?;
        Ok(())
    }

    pub fn write(&self) -> Result<(), Error> {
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

/// Makes the tables that are missing. `None` if some other value stands in the way.
fn table_at<'a>(document: &'a mut DocumentMut, key: &[&str]) -> Option<&'a mut dyn TableLike> {
    key.iter().try_fold(document.as_table_mut() as &mut dyn TableLike, |table, part| {
        if !table.contains_key(part) {
            let mut inner = Table::new();
            inner.set_implicit(true);
            table.insert(part, inner.into());
        }
        table.get_mut(part)?.as_table_like_mut()
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// The ways to write a table that holds a table, or part of one.
    const FORMS: [&str; 7] = [
        "# one\n# two",
        "# one\na.b.c = 'old' # two\n",
        "# one\na = { b = { c = 'old' } } # two\n",
        "# one\n[a]\nb.c = 'old' # two\n",
        "# one\n[a.b]\nc = 'old' # two\n[z]\n",
        "# one\n[a.b.e]\nc = 'old'\n# two\n",
        "top = 'old' # one\n[a]\nb = { c = 'old' }\n# two",
    ];
    const KEYS: [&[&str]; 6] =
        [&["top"], &["a", "n"], &["a", "b", "c"], &["a", "b", "d"], &["a", "x y", "c"], &["q", "c"]];

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn an_edit_changes_its_key_and_nothing_else(
            text in prop::sample::select(&FORMS[..]),
            edits in prop::collection::vec((prop::sample::select(&KEYS[..]), "[a\"'\\\\é\n]{0,6}"), 1..5),
        ) {
            let mut file =
                ConfigFile { path: "f".into(), document: text.parse().unwrap(), has_bom: false, has_crlf: false };
            let mut expected: serde_json::Value = file.decode().unwrap();
            for (key, value) in edits {
                file.set(key, value.as_str().into()).unwrap();
                *key.iter().fold(&mut expected, |table, part| &mut table[part]) = value.into();
            }
            let written = file.document.to_string();
            prop_assert_eq!(file.decode::<serde_json::Value>().unwrap(), expected);
            prop_assert!(written.contains("# one") && written.contains("# two"), "{written}");
        }
    }
}
