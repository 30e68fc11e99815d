//! Reads a server's tools, and names them for a model.
//!
//! Invariant: names are unique within a server, and do not depend on the order in which it lists its tools.

use std::collections::{BTreeMap, HashSet};

use lev_protocol::McpTool;
use rmcp::model::{PaginatedRequestParams, Tool};
use rmcp::service::ServiceError;
use serde_json::{Value, json};

use super::McpPeer;
use super::fault::McpFault;

const MAX_TOOLS: usize = 512;
const MAX_PAGES: usize = 1024;
const MAX_LISTING_BYTES: usize = 2 << 20;
/// A longer description is cut.
const MAX_DESCRIPTION_BYTES: usize = 8 << 10;
const MAX_NAME_BYTES: usize = 63;

pub(super) async fn list(peer: &McpPeer, server: &str) -> Result<Vec<McpTool>, McpFault> {
    let mut tools = BTreeMap::new();
    let mut cursor = None;
    let mut total_bytes = 0;
    for _ in 0..MAX_PAGES {
        let page = match peer.list_tools(Some(PaginatedRequestParams::default().with_cursor(cursor))).await {
            // A server that has only prompts or resources.
            Err(ServiceError::McpError(error)) if error.code == rmcp::model::ErrorCode::METHOD_NOT_FOUND => {
                return Ok(Vec::new());
            }
            page => page.map_err(|error| McpFault::of(&error))?,
        };
        for tool in page.tools.into_iter().map(|tool| describe(server, &tool)) {
            total_bytes += tool.own_name.len() + tool.description.len() + tool.parameters.to_string().len();
            tools.entry(tool.own_name.clone()).or_insert(tool);
        }
        if tools.len() > MAX_TOOLS || total_bytes > MAX_LISTING_BYTES {
            return Err(McpFault::Refused(
                "its tools are over the limit of 512, or of 2 MiB; have it offer fewer".into(),
            ));
        }
        cursor = page.next_cursor.filter(|cursor| !cursor.is_empty());
        if cursor.is_none() {
            return Ok(named(tools.into_values().collect()));
        }
    }
    Err(McpFault::Refused("its list of tools does not end".into()))
}

fn describe(server: &str, tool: &Tool) -> McpTool {
    let description = tool.description.as_deref().unwrap_or_default();
    let mut schema = (*tool.input_schema).clone();
    // Providers refuse a schema without these.
    schema.entry("type").or_insert(json!("object"));
    schema.entry("properties").or_insert(json!({}));
    McpTool {
        name: format!("{server}__{}", tool.name),
        server: server.to_owned(),
        own_name: tool.name.to_string(),
        description: description[..description.floor_char_boundary(MAX_DESCRIPTION_BYTES)].to_owned(),
        parameters: Value::Object(schema),
    }
}

/// Gives each tool a unique name that every provider takes.
///
/// A name that is portable as it stands is never given to another tool, so a permission for it means that tool.
fn named(mut tools: Vec<McpTool>) -> Vec<McpTool> {
    let is_portable = |name: &str| name.len() <= MAX_NAME_BYTES && portable(name) == name;
    let mut taken: HashSet<_> = tools.iter().map(|tool| tool.name.clone()).filter(|name| is_portable(name)).collect();
    for tool in tools.iter_mut().filter(|tool| !is_portable(&tool.name)) {
        let plain = portable(&tool.name);
        let mut hash = fnv(&tool.name);
        tool.name.clone_from(&plain);
        while tool.name.len() > MAX_NAME_BYTES || !taken.insert(tool.name.clone()) {
            tool.name = format!("{}_{hash:08x}", &plain[..plain.len().min(MAX_NAME_BYTES - 9)]);
            hash = hash.wrapping_add(1);
        }
    }
    tools
}

fn portable(name: &str) -> String {
    let mut portable = name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
    if portable.starts_with(|c: char| c.is_ascii_digit() || c == '-') {
        portable.insert(0, '_');
    }
    portable
}

/// The FNV-1a hash. Unlike the standard hasher, it is the same in every build.
fn fnv(text: &str) -> u32 {
    text.bytes().fold(0x811c_9dc5, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_portable_and_unique() {
        let names = |server, own: &[&str]| -> Vec<String> {
            let tool = |own: &&str| describe(server, &Tool::new((*own).to_owned(), "", serde_json::Map::new()));
            named(own.iter().map(tool).collect()).into_iter().map(|tool| tool.name).collect()
        };
        assert_eq!(names("1 é", &["a.b"]), ["_1____a_b"]);
        assert_eq!(names("s", &["a.b", "a_b"]), [format!("s__a_b_{:08x}", fnv("s__a.b")), "s__a_b".into()]);
        let long = names("s", &[&"x".repeat(70), &"x".repeat(71)]);
        assert!(long[0] != long[1] && long.iter().all(|name| name.len() == MAX_NAME_BYTES));
    }
}
