//! Takes `--<key> VALUE` as an input of the blueprint.
//!
//! Invariant: a flag of `lev run`, its value and whatever follows `--` are never taken for a key.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::iter::Peekable;

use clap::error::{ContextKind, ContextValue};
use clap::{Arg, Args, Command};
use lev_protocol::{Error, ErrorCode};

use crate::commands::FleetFlags;
use crate::commands::usage;
use crate::text_input;

/// The flag that every `--<key> VALUE` is short for.
pub const FLAG: &str = "set-input";

fn command() -> Command {
    let mut command = super::Arguments::augment_args(Command::new("run"));
    command.build();
    command
}

/// Spells out the inputs in a whole command line. An unknown flag without a value is left for the parser to refuse.
pub fn spell_out(arguments: impl Iterator<Item = OsString>, is_for_fleet: bool) -> Vec<OsString> {
    let mut rest = arguments.peekable();
    let mut spelled: Vec<_> = rest.by_ref().take(2).collect();
    if spelled.get(1).is_some_and(|name| name == "run") {
        let command = command();
        while let Some(word) = rest.next_if(|word| word != "--") {
            let text = word.to_string_lossy().into_owned();
            if let Some(key) = input_key(&command, &text, is_for_fleet) {
                spelled.push(spell_out_one(word, key, &mut rest));
                continue;
            }
            spelled.push(word);
            if awaits_value(&command, &text)
                && let Some(value) = rest.next()
            {
                spelled.push(value);
            }
        }
    }
    spelled.extend(rest);
    spelled
}

/// The key in `--key` or `--key=VALUE`, unless that is a flag of `lev run`.
fn input_key<'a>(command: &Command, word: &'a str, is_for_fleet: bool) -> Option<&'a str> {
    let key = word.strip_prefix("--")?.split('=').next()?;
    let is_flag = long_flag(command, key).is_some() && (is_for_fleet || !FleetFlags::WITH_VALUES.contains(&key));
    if is_key(key) && !is_flag { Some(key) } else { None }
}

/// Turns `--key=VALUE`, or `--key` and the value that it takes from `rest`, into one word of the long form.
fn spell_out_one(word: OsString, key: &str, rest: &mut Peekable<impl Iterator<Item = OsString>>) -> OsString {
    let mut spelled = OsString::from(format!("--{FLAG}="));
    if word.to_string_lossy().contains('=') {
        let Some(pair) = word.to_str() else { return word };
        spelled.push(&pair[2..]);
    } else {
        let Some(value) = rest.next_if(|next| !is_flag(next)) else { return word };
        spelled.extend([OsStr::new(key), OsStr::new("="), &value]);
    }
    spelled
}

fn is_key(name: &str) -> bool {
    name.starts_with(|c: char| c.is_alphanumeric() || c == '_') && !name.contains(char::is_whitespace)
}

/// Whether a word is a flag. A list, a diff and a negative number start with a dash too, and are values.
fn is_flag(word: &OsStr) -> bool {
    let word = word.to_string_lossy();
    let name = word.split('=').next().and_then(|name| name.strip_prefix("--").or(name.strip_prefix('-')));
    word == "--" || name.is_some_and(|name| is_key(name) && name.starts_with(char::is_alphabetic))
}

fn long_flag<'a>(command: &'a Command, name: &str) -> Option<&'a Arg> {
    let is_called = |flag: &&Arg| {
        flag.get_long() == Some(name) || flag.get_all_aliases().is_some_and(|aliases| aliases.contains(&name))
    };
    command.get_arguments().find(is_called)
}

/// Whether the next word is this one's value.
fn awaits_value(command: &Command, word: &str) -> bool {
    let takes_value = |flag: &Arg| flag.get_action().takes_values() && !flag.is_require_equals_set();
    if let Some(name) = word.strip_prefix("--") {
        return long_flag(command, name).is_some_and(takes_value);
    }
    // In a cluster such as `-dt`, what follows the first flag that takes a value is that value.
    let letters = word.strip_prefix('-').unwrap_or_default();
    let has_value = |letter| command.get_arguments().any(|flag| flag.get_short() == Some(letter) && takes_value(flag));
    letters.find(has_value).is_some_and(|at| at + 1 == letters.len())
}

/// Reads the inputs from the values of the flag, each `KEY=TEXT` or `KEY=@FILE`.
pub fn read(pairs: &[String]) -> Result<BTreeMap<String, String>, Error> {
    let mut inputs = BTreeMap::new();
    for pair in pairs {
        let (key, value) =
            pair.split_once('=').ok_or_else(|| usage(format!("--{FLAG} takes KEY=TEXT or KEY=@FILE")))?;
        if inputs.insert(key.to_owned(), text_input::value_or_file(value)?).is_some() {
            return Err(usage(format!("--{key} is given twice")).with_hint("an input has one value"));
        }
    }
    Ok(inputs)
}

/// Adds to the refusal of a key the flag that may have been meant.
pub fn suggest_flag(error: Error, keys: &[String]) -> Error {
    let is_refused = |key: &&String| {
        let mut words = error.message.split(|c: char| c.is_whitespace() || "`,;:".contains(c));
        error.code == ErrorCode::BadArgument && words.any(|word| word.trim_start_matches("--") == *key)
    };
    let similar = keys.iter().filter(is_refused).find_map(|key| {
        if key == "fleet" || FleetFlags::WITH_VALUES.contains(&key.as_str()) {
            return Some("for a fleet's run, put `--fleet NAME` right after `lev`".into());
        }
        let refusal = command().try_get_matches_from(["run", &format!("--{key}")]).err()?;
        match refusal.get(ContextKind::SuggestedArg)? {
            ContextValue::String(flag) => Some(format!("the flag most like --{key} is {flag}")),
            _ => None,
        }
    });
    match (similar, error.hint.clone()) {
        (Some(similar), Some(hint)) => error.with_hint(format!("{hint}; {similar}")),
        (Some(similar), None) => error.with_hint(similar),
        (None, _) => error,
    }
}
