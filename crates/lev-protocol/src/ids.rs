//! Identifiers, each with its own type.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Error, ErrorCode};

macro_rules! id_type {
    ($(#[$doc:meta])* $name:ident($inner:ty) $(, $extra:ident)*) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize $(, $extra)*)]
        #[serde(transparent)]
        pub struct $name(pub $inner);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

id_type!(
    /// Names a run, as `<agent>-<seconds>-<12 hex>`. It is safe to use as a folder name.
    RunId(Arc<str>)
);
id_type!(
    /// Names one question to a person. It is random and never reused.
    RequestId(Arc<str>)
);
id_type!(
    /// Counts the tool calls of one run, from 1. Providers' own ids may repeat, so they are not used for this.
    CallId(u32), Copy
);
id_type!(
    /// Counts the messages of one run, the user's and the model's together, from 1.
    MessageId(u32), Copy
);

impl RunId {
    /// `random` supplies the 48 bits that make the id unique across machines.
    pub fn new(agent: &str, seconds: i64, random: u64) -> Self {
        let safe = |c: char| if c.is_ascii_alphanumeric() || c == '_' { c } else { '-' };
        let name: String = agent.chars().take(48).map(safe).collect();
        let name = match name.trim_matches('-') {
            "" => "agent",
            name => name,
        };
        Self(format!("{name}-{seconds}-{:012x}", random & 0xffff_ffff_ffff).into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether [`Self::new`] could have made it.
    pub fn is_well_formed(&self) -> bool {
        let mut parts = self.0.rsplitn(3, '-');
        let random = parts.next().and_then(|part| u64::from_str_radix(part, 16).ok());
        let seconds = parts.next().and_then(|part| part.parse().ok());
        match (parts.next(), seconds, random) {
            (Some(agent), Some(seconds), Some(random)) => Self::new(agent, seconds, random) == *self,
            _ => false,
        }
    }

    /// The random part. People may type a prefix of it in place of the id.
    pub fn tail(&self) -> &str {
        self.0.rsplit('-').next().unwrap_or_default()
    }
}

impl RequestId {
    /// The length of a whole id, which is a random `u64` in hexadecimal.
    pub const CHARS: usize = 16;

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// Picks the one id among `matches` that `typed` can mean. `noun` is `run` or `request`.
pub fn only_match<T: fmt::Display>(noun: &str, typed: &str, mut matches: Vec<T>, hint: &str) -> Result<T, Error> {
    if typed.is_empty() {
        return Err(Error::new(ErrorCode::NotFound, format!("the {noun} id is empty")).with_hint(hint));
    }
    if matches.len() > 1 {
        let some: Vec<String> = matches.iter().take(3).map(T::to_string).collect();
        let message = format!("`{typed}` matches more than one {noun}, such as {}", some.join(", "));
        return Err(Error::new(ErrorCode::Ambiguous, message).with_hint("type more of the id"));
    }
    matches.pop().ok_or_else(|| {
        let message = format!("no {noun} has the id `{}`", crate::text::excerpt(typed, 80));
        Error::new(ErrorCode::NotFound, message).with_hint(hint)
    })
}

/// A place in one store's journal, written `<store>:<seq>`. A bare `<seq>` means the store at hand.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Cursor {
    pub store: Option<Arc<str>>,
    pub seq: u64,
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.store {
            Some(store) => write!(f, "{store}:{}", self.seq),
            None => write!(f, "{}", self.seq),
        }
    }
}

impl FromStr for Cursor {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (store, seq) = match text.split_once(':') {
            Some((store, seq)) => (Some(store.into()), seq),
            None => (None, text),
        };
        let hint = "use the `cursor` of an event, or 0 for the beginning";
        let seq = seq.parse().map_err(|_| format!("`{}` is not a cursor; {hint}", crate::text::excerpt(text, 80)))?;
        Ok(Self { store, seq })
    }
}

impl TryFrom<String> for Cursor {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Cursor> for String {
    fn from(cursor: Cursor) -> Self {
        cursor.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_agent_name_cannot_make_a_run_id_a_path_or_a_flag() {
        assert_eq!(RunId::new("../../é x", 7, 0xab).as_str(), "x-7-0000000000ab");
        assert_eq!(RunId::new("--", 7, u64::MAX).as_str(), "agent-7-ffffffffffff");
    }

    #[test]
    fn an_empty_id_matches_nothing_even_when_there_is_one_candidate() {
        assert_eq!(only_match("request", "", vec!["abc"], "").unwrap_err().code, ErrorCode::NotFound);
    }
}
