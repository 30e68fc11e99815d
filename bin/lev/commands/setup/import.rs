//! Takes over the settings in Leviath's config.
//!
//! Invariant: each setting is either carried over or named as left out, none replaces one of the user's own, and no
//! value is printed. Leviath's file is only read.

use std::path::{Path, PathBuf};

use lev_blueprint::toml_file::{self, Document};
use lev_config::{ConfigCheck, ConfigFile};
use lev_models::KnownProvider;
use lev_protocol::{Error, ErrorCode};
use toml::{Table, Value};

use super::plan::spelled;

const SERVERS: &str = "mcp_servers";
/// Tables whose keys are valid only together.
const WHOLE_TABLES: [&str; 2] = ["notify", "serve"];
const MODEL_KEYS: [&str; 3] = ["default_model", "fallback_model", "override_model"];
const UNKNOWN: &str = "lev has no such setting";

/// Where Leviath looks for its config.
pub fn usual_path() -> PathBuf {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let home = variable("LEVIATH_HOME").or_else(std::env::home_dir).unwrap_or_default();
    variable("LEVIATH_CONFIG_PATH").unwrap_or_else(|| home.join(".leviath/config.toml"))
}

/// The settings in Leviath's config.
#[derive(Clone)]
pub struct Import {
    path: PathBuf,
    table: Table,
}

/// What is carried over whole or not at all: a key, a provider, a model's table or an MCP server.
struct Setting<'a> {
    key: Vec<&'a str>,
    value: Value,
}

impl Import {
    pub fn read(path: &Path) -> Result<Self, Error> {
        let failed = |why, hint| Error::new(ErrorCode::BadConfig, why).with_hint(hint);
        let text = toml_file::read(path).map_err(|why| failed(why, "give Leviath's config.toml with --import FILE"))?;
        let name = path.display().to_string();
        let decoded = Document::parse(&name, &text).and_then(|document| document.decode());
        let (table, _) = decoded.map_err(|why| failed(why, "correct that line, and try again"))?;
        Ok(Self { path: path.into(), table })
    }

    /// Writes each setting that can be carried over to `file`. Returns a line of report for every setting.
    pub fn apply(&self, file: &mut ConfigFile) -> Result<Vec<String>, Error> {
        let mut carried = Vec::new();
        let mut left = Vec::new();
        // The default provider can be judged only once the providers are in, and the models only after that.
        let mut settings: Vec<_> = self.settings().collect();
        settings.sort_by_key(|it| (it.is_model(), it.key == ["default_provider"]));
        for mut setting in settings {
            let name = setting.name();
            let obstacle = setting.obstacle(file).or_else(|| self.lacks_provider(&setting, file));
            let outcome = match obstacle {
                Some(why) => Err(why),
                None => setting.drop_unknown_keys(),
            };
            match outcome {
                Ok(dropped) => {
                    setting.write(file)?;
                    left.extend(dropped.iter().map(|key| format!("  left out      {name}.{key}: {UNKNOWN}")));
                    carried.push(format!("  carried over  {name}"));
                }
                Err(why) => left.push(format!("  left out      {name}: {why}")),
            }
        }
        let is_empty = carried.is_empty() && left.is_empty();
        let heading = format!("from {}:{}", self.path.display(), if is_empty { " it has no settings" } else { "" });
        Ok([vec![heading], carried, left].concat())
    }

    /// Why a model is not carried over, if it is not. A model means something only with the provider that it had.
    fn lacks_provider(&self, setting: &Setting<'_>, file: &ConfigFile) -> Option<String> {
        if !setting.is_model() {
            return None;
        }
        let model = setting.value.as_str()?;
        let is_theirs = |name: &&str| self.table.get("model_providers").is_some_and(|it| it.get(name).is_some());
        let prefix = model.split_once('/').map(|(name, _)| name);
        let is_lost = match prefix.filter(|name| is_theirs(name) || is_provider(file, name)) {
            Some(provider) => !is_provider(file, provider),
            None => file.decode::<Table>().ok()?.get("default_provider") != Some(self.table.get("default_provider")?),
        };
        if is_lost { Some("its provider is not carried over".into()) } else { None }
    }

    fn settings(&self) -> impl Iterator<Item = Setting<'_>> {
        self.table.iter().flat_map(|(name, value)| {
            let setting = |key, value: &Value| Setting { key, value: value.clone() };
            match value {
                Value::Table(table) if !WHOLE_TABLES.contains(&name.as_str()) => {
                    table.iter().map(|(key, value)| setting(vec![name.as_str(), key.as_str()], value)).collect()
                }
                Value::Array(servers) if name == SERVERS => {
                    servers.iter().map(|it| setting(vec![SERVERS], it)).collect()
                }
                value => vec![setting(vec![name.as_str()], value)],
            }
        })
    }
}

fn is_provider(file: &ConfigFile, name: &str) -> bool {
    KnownProvider::named(name).is_some() || file.get(&["model_providers", name]).is_some()
}

impl Setting<'_> {
    fn is_model(&self) -> bool {
        matches!(self.key[..], [key] if MODEL_KEYS.contains(&key))
    }

    fn is_server(&self) -> bool {
        self.key == [SERVERS]
    }

    fn name(&self) -> String {
        let mut parts = self.key.clone();
        if self.is_server()
            && let Some(server) = self.value.get("name").and_then(Value::as_str)
        {
            parts.push(server);
        }
        parts.join(".")
    }

    /// Has the daemon's own reader judge a config of this setting alone. Takes out the keys inside it that lev lacks,
    /// and returns those.
    fn drop_unknown_keys(&mut self) -> Result<Vec<String>, String> {
        let value = if self.is_server() { Value::Array(vec![self.value.clone()]) } else { self.value.clone() };
        let nested = |inner, part: &&str| Value::Table(Table::from_iter([((*part).to_owned(), inner)]));
        let text = toml::to_string(&self.key.iter().rev().fold(value, nested)).map_err(|error| error.to_string())?;
        // The lines that it names are those of this one setting.
        let reason = |fault: &str| match fault.split_once(": ").map_or(fault, |(_, why)| why) {
            why if why.starts_with("unknown field") => UNKNOWN.to_owned(),
            why => why.to_owned(),
        };
        let check = ConfigCheck::of(Path::new(""), &text).map_err(|fault| reason(&fault))?;
        if check.unknown.iter().any(|key| key.len() <= self.key.len()) {
            return Err(UNKNOWN.into());
        }
        if let Some(warning) = check.warnings.first() {
            return Err(reason(warning));
        }

        let inner: Vec<_> = check.unknown.iter().map(|key| &key[self.key.len()..]).collect();
        for (name, tables) in inner.iter().filter_map(|key| key.split_last()) {
            let table = tables.iter().try_fold(&mut self.value, |value, part| value.get_mut(part));
            if let Some(table) = table.and_then(Value::as_table_mut) {
                table.remove(name);
            }
        }
        if !inner.is_empty() && self.value.as_table().is_some_and(Table::is_empty) {
            return Err("lev has none of its keys".into());
        }
        Ok(inner.iter().map(|key| key.join(".")).collect())
    }

    /// Why a setting is not carried over, even if lev could read it.
    fn obstacle(&self, file: &ConfigFile) -> Option<String> {
        let is_taken = if self.is_server() {
            let own = file.decode::<Table>().ok()?;
            let mut servers = own.get(SERVERS).and_then(Value::as_array).into_iter().flatten();
            servers.any(|server| server.get("name") == self.value.get("name"))
        } else {
            file.get(spelled(file, &self.key)).is_some()
        };
        let why = match self.key[..] {
            _ if is_taken => "your config sets it already",
            ["serve"] => "`lev serve` has settings of its own",
            ["model_providers", _] if self.value.get("kind").is_none() => {
                "with no `kind` it is a script, and lev runs no provider scripts"
            }
            ["default_provider"] if !self.value.as_str().is_some_and(|name| is_provider(file, name)) => {
                "lev has no such provider"
            }
            _ => return None,
        };
        Some(why.into())
    }

    fn write(&self, file: &mut ConfigFile) -> Result<(), Error> {
        let cannot_edit = file.cannot_edit(&self.name());
        match self.value.to_string().parse().map_err(|_| cannot_edit)? {
            toml_edit::Value::InlineTable(table) if self.is_server() => file.push(SERVERS, table.into_table()),
            toml_edit::Value::InlineTable(table) => {
                for (name, value) in table {
                    let key = [&self.key[..], &[name.as_str()]].concat();
                    file.set(&key, value.decorated(" ", ""))?;
                }
                Ok(())
            }
            value => file.set(spelled(file, &self.key), value),
        }
    }
}
