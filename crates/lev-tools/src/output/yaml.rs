//! Reads YAML as JSON.
//!
//! Invariant: nothing is built before its size and depth, with aliases expanded, are known to be within the limits.

use std::collections::HashMap;

use serde_json::{Map, Value};
use yaml_rust2::parser::{Event, Parser};
use yaml_rust2::{Yaml, YamlLoader};

const MAX_DEPTH: usize = 128;
const MAX_EXPANDED_BYTES: usize = 32 << 20;
/// About what a node takes in memory, apart from its text.
const NODE_BYTES: usize = 64;

pub(super) fn read(text: &str) -> Result<Vec<Value>, String> {
    measure(text)?;
    Ok(YamlLoader::load_from_str(text).map_err(|error| error.to_string())?.into_iter().map(json).collect())
}

#[derive(Clone, Copy, Default)]
struct Extent {
    bytes: usize,
    depth: usize,
}

fn measure(text: &str) -> Result<(), String> {
    let (mut parser, mut total_bytes) = (Parser::new_from_str(text), 0);
    let (mut open, mut anchors) = (Vec::<(usize, Extent)>::new(), HashMap::<usize, Extent>::new());
    let too_deep = || Err(format!("it is nested more than {MAX_DEPTH} levels deep"));
    loop {
        let (anchor, extent, added_bytes) = match parser.next_token().map_err(|error| error.to_string())?.0 {
            Event::StreamEnd => return Ok(()),
            Event::SequenceStart(..) | Event::MappingStart(..) if open.len() == MAX_DEPTH => return too_deep(),
            Event::SequenceStart(anchor, ..) | Event::MappingStart(anchor, ..) => {
                open.push((anchor, Extent { bytes: NODE_BYTES, depth: 1 }));
                continue;
            }
            Event::SequenceEnd | Event::MappingEnd => {
                let (anchor, extent) = open.pop().unwrap_or_default();
                (anchor, extent, NODE_BYTES)
            }
            Event::Scalar(text, _, anchor, ..) => {
                (anchor, Extent { bytes: NODE_BYTES + text.len(), depth: 0 }, NODE_BYTES + text.len())
            }
            Event::Alias(anchor) => {
                let extent = *anchors.get(&anchor).ok_or("an alias refers to the node that holds it")?;
                (0, extent, extent.bytes)
            }
            _ => continue,
        };
        total_bytes += added_bytes;
        if anchor != 0 {
            // The loader keeps a copy of it.
            total_bytes += extent.bytes;
            anchors.insert(anchor, extent);
        }
        if total_bytes > MAX_EXPANDED_BYTES {
            return Err("its aliases expand to more than 32 MiB".into());
        }
        if open.len() + extent.depth > MAX_DEPTH {
            return too_deep();
        }
        if let Some((_, parent)) = open.last_mut() {
            *parent = Extent { bytes: parent.bytes + extent.bytes, depth: parent.depth.max(extent.depth + 1) };
        }
    }
}

fn json(yaml: Yaml) -> Value {
    match yaml {
        Yaml::Real(_) => yaml.as_f64().into(),
        Yaml::Integer(number) => number.into(),
        Yaml::String(text) => text.into(),
        Yaml::Boolean(flag) => flag.into(),
        Yaml::Array(items) => items.into_iter().map(json).collect(),
        Yaml::Hash(entries) => {
            let mut fields = Map::new();
            for (key, value) in entries {
                match (json(key), json(value)) {
                    (Value::String(key), merged) if key == "<<" => merge(&mut fields, merged),
                    (Value::String(key), value) => drop(fields.insert(key, value)),
                    // Written out, the quotes of keys within keys would double at each level.
                    (Value::Array(_) | Value::Object(_), value) => drop(fields.insert("?".into(), value)),
                    (key, value) => drop(fields.insert(key.to_string(), value)),
                }
            }
            fields.into()
        }
        Yaml::Alias(_) | Yaml::Null | Yaml::BadValue => Value::Null,
    }
}

/// Adds the keys of a `<<` entry that are not there yet.
fn merge(fields: &mut Map<String, Value>, merged: Value) {
    match merged {
        Value::Object(more) => {
            for (key, value) in more {
                fields.entry(key).or_insert(value);
            }
        }
        Value::Array(several) => several.into_iter().for_each(|merged| merge(fields, merged)),
        Value::Null | Value::Bool(_) | Value::Number(_) | Value::String(_) => {}
    }
}
