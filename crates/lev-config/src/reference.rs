//! Keeps `docs/reference/config.md` in step with the keys that the config's types take, in both directions.

use std::collections::BTreeSet;
use std::iter::once;

use serde::de::value::{Error, MapDeserializer, SeqDeserializer};
use serde::de::{DeserializeOwned, Deserializer, Error as _, IntoDeserializer, Visitor};

/// Stands for a name that the user chooses.
const ANY: &str = "*";
const FOUND: &str = "keys: ";

/// Leads a type down `self.0`, and fails there with the keys that it asks for.
struct Probe<'a>(&'a [&'a str]);

impl Probe<'_> {
    fn table<'de, V: Visitor<'de>>(self, keys: &[&str], visitor: V) -> Result<V::Value, Error> {
        match self.0.split_first() {
            Some((key, rest)) => visitor.visit_map(MapDeserializer::new(once((*key, Probe(rest))))),
            None => Err(Error::custom(format!("{FOUND}{}", keys.join(" ")))),
        }
    }
}

impl IntoDeserializer<'_> for Probe<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> Deserializer<'de> for Probe<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
        Err(Error::custom("a plain value"))
    }

    fn deserialize_struct<V: Visitor<'de>>(self, _: &str, keys: &[&str], visitor: V) -> Result<V::Value, Error> {
        self.table(keys, visitor)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.table(&[ANY], visitor)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_seq(SeqDeserializer::new(once(self)))
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_some(self)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit unit_struct newtype_struct tuple
        tuple_struct enum identifier ignored_any
    }
}

/// A table of names that the user chooses counts as one key.
fn plain(key: &str) -> String {
    key.trim_end_matches(".*").to_owned()
}

fn keys_below<T: DeserializeOwned>(path: &[&str]) -> BTreeSet<String> {
    match T::deserialize(Probe(path)).err().unwrap().to_string().strip_prefix(FOUND) {
        Some(keys) => keys.split(' ').flat_map(|key| keys_below::<T>(&[path, &[key]].concat())).collect(),
        None => [plain(&path.join("."))].into(),
    }
}

/// The code in the first column of each table that is headed `Key`, or ``Key under `[table]` ``.
fn documented(page: &str) -> BTreeSet<String> {
    let text = std::fs::read_to_string(format!("{}/../../docs/reference/{page}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let code = |row: &str| row.split('|').nth(1).unwrap().split('`').skip(1).step_by(2).map(str::to_owned).collect();
    let mut keys = BTreeSet::new();
    for table in text.split("\n\n").filter(|block| block.starts_with("| Key ")) {
        let mut rows = table.lines().map(code);
        let above: Vec<String> = rows.next().unwrap();
        for key in rows.flatten() {
            let whole = above.iter().chain([&key]).map(|it| it.trim_matches(['[', ']'])).collect::<Vec<_>>().join(".");
            let parts = whole.split('.').map(|part| if part.contains(char::is_lowercase) { part } else { ANY });
            keys.insert(plain(&parts.collect::<Vec<_>>().join(".")));
        }
    }
    keys
}

#[track_caller]
fn assert_in_step(page: &str, keys: &BTreeSet<String>) {
    let documented = documented(page);
    let missing = Vec::from_iter(keys.difference(&documented));
    let gone = Vec::from_iter(documented.difference(keys));
    assert!(missing.is_empty() && gone.is_empty(), "docs/reference/{page} lacks {missing:?}, and lev lacks {gone:?}");
}

#[test]
fn every_key_is_in_the_reference_and_nothing_in_it_is_gone() {
    assert_in_step("config.md", &keys_below::<crate::file::File>(&[]));
}

#[test]
fn so_are_the_keys_of_another_agent() {
    let keys = keys_below::<lev_delegate::Adapter>(&[]);
    let own = keys.iter().map(|key| key.split('.').next().unwrap());
    // `like` is taken out before the table is read.
    assert_in_step("other-agents.md", &own.chain(["like"]).map(str::to_owned).collect());
}
