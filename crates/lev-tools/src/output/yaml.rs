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

/// Each document of the text.
pub fn read(text: &str) -> Result<Vec<Value>, String> {
    measure(text)?;
    Ok(YamlLoader::load_from_str(text).map_err(|error| error.to_string())?.into_iter().map(json).collect())
}

/// The size and the depth of a node, with its aliases expanded.
#[derive(Clone, Copy, Default)]
struct Extent {
    bytes: usize,
    depth: usize,
}

#[derive(Default)]
struct MeasuredNode {
    /// The id of its anchor, or 0 if it has none.
    anchor: usize,
    extent: Extent,
}

/// Fails if the text is over a limit once its aliases are expanded. It builds nothing.
fn measure(text: &str) -> Result<(), String> {
    let mut parser = Parser::new_from_str(text);
    let mut total_bytes = 0;
    let mut open = Vec::<MeasuredNode>::new();
    let mut anchors = HashMap::<usize, Extent>::new();
    let too_deep = || Err(format!("it is nested more than {MAX_DEPTH} levels deep"));
    loop {
        let (event, _position) = parser.next_token().map_err(|error| error.to_string())?;
        let MeasuredNode { anchor, extent } = match event {
            Event::StreamEnd => return Ok(()),
            Event::SequenceStart(..) | Event::MappingStart(..) if open.len() == MAX_DEPTH => return too_deep(),
            Event::SequenceStart(anchor, ..) | Event::MappingStart(anchor, ..) => {
                open.push(MeasuredNode { anchor, extent: Extent { bytes: NODE_BYTES, depth: 1 } });
                continue;
            }
            Event::SequenceEnd | Event::MappingEnd => {
                // Its children have been counted already.
                total_bytes += NODE_BYTES;
                open.pop().unwrap_or_default()
            }
            Event::Scalar(text, _, anchor, ..) => {
                let bytes = NODE_BYTES + text.len();
                total_bytes += bytes;
                MeasuredNode { anchor, extent: Extent { bytes, depth: 0 } }
            }
            Event::Alias(anchor) => {
                let extent = *anchors.get(&anchor).ok_or("an alias refers to the node that holds it")?;
                total_bytes += extent.bytes;
                MeasuredNode { anchor: 0, extent }
            }
            _ => continue,
        };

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
        if let Some(parent) = open.last_mut() {
            parent.extent.bytes += extent.bytes;
            parent.extent.depth = parent.extent.depth.max(extent.depth + 1);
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
                match field_name(json(key)) {
                    name if name == "<<" => merge(&mut fields, json(value)),
                    name => {
                        fields.insert(name, json(value));
                    }
                }
            }
            fields.into()
        }
        Yaml::Alias(_) | Yaml::Null | Yaml::BadValue => Value::Null,
    }
}

fn field_name(key: Value) -> String {
    match key {
        Value::String(name) => name,
        // Written out, the quotes of keys within keys would double at each level.
        Value::Array(_) | Value::Object(_) => "?".into(),
        Value::Null | Value::Bool(_) | Value::Number(_) => key.to_string(),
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
        Value::Array(several) => {
            for merged in several {
                merge(fields, merged);
            }
        }
        Value::Null | Value::Bool(_) | Value::Number(_) | Value::String(_) => {}
    }
}
