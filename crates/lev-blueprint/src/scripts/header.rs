//! A script's name, description and parameters, from its `// @` comments or from the TOML file beside it.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::finding::{choose_from, did_you_mean};
use crate::toml_file::Document;
use crate::{Code, Finding};

const TYPES: [&str; 6] = ["string", "integer", "number", "boolean", "array", "object"];
const DIRECTIVES: [&str; 4] = ["@tool", "@description", "@param", "@requires"];
/// The most warnings for one script, so that one that is full of other `@` comments does not bury the rest of a report.
const MAX_WARNINGS: usize = 10;

/// What a script declares about itself as a tool.
#[derive(Default, Deserialize)]
pub(super) struct Header {
    pub name: String,
    /// The `file:line` of the name.
    #[serde(skip)]
    pub place: String,
    #[serde(default)]
    pub description: String,
    #[serde(default, alias = "parameters")]
    params: Vec<Parameter>,
    /// What the host must offer. lev offers every host function, each under its tool's policy.
    #[serde(default, rename = "requires")]
    _requires: Vec<String>,
}

#[derive(Deserialize)]
struct Parameter {
    name: String,
    #[serde(rename = "type")]
    kind: String,
    #[serde(default)]
    required: bool,
    #[serde(default)]
    description: String,
}

impl Header {
    /// The JSON Schema of the tool's arguments.
    pub fn schema(&self) -> Value {
        let mut properties = serde_json::Map::new();
        let mut required = Vec::new();
        for parameter in &self.params {
            let mut schema = json!({ "type": parameter.kind, "description": parameter.description });
            // Some providers refuse an array that does not say what it holds.
            if parameter.kind == "array" {
                schema["items"] = json!({});
            }
            properties.insert(parameter.name.clone(), schema);
            if parameter.required {
                required.push(&parameter.name);
            }
        }
        json!({ "type": "object", "properties": properties, "required": required, "additionalProperties": false })
    }

    fn add(&mut self, place: &str, parameter: Parameter) -> Result<(), Finding> {
        let Parameter { name, kind, .. } = &parameter;
        if !TYPES.contains(&kind.as_str()) {
            return Err(broken(place, &format!("`{kind}` is not a type")).with_fix(choose_from(kind, TYPES)));
        }
        if self.params.iter().any(|other| other.name == *name) {
            return Err(broken(place, &format!("the parameter `{name}` is declared twice")));
        }
        self.params.push(parameter);
        Ok(())
    }
}

pub(super) fn from_comments(origin: &str, source: &str, warnings: &mut Vec<Finding>) -> Result<Header, Finding> {
    let mut header = Header::default();
    for (line, number) in source.lines().zip(1..) {
        let Some(comment) = line.trim().strip_prefix("//") else { continue };
        let (directive, rest) = first_word(comment.trim_start_matches(['/', '!']));
        let place = format!("{origin}:{number}");
        match directive {
            "@tool" if header.place.is_empty() => {
                header.name = rest.to_owned();
                header.place = place;
            }
            "@tool" => return Err(broken(&place, "a file defines one tool, and this is a second `@tool`")),
            "@description" => header.description = format!("{} {rest}", header.description).trim().to_owned(),
            "@param" => header.add(&place, parameter(&place, rest)?)?,
            "@requires" => {}
            _ if directive.starts_with('@') && warnings.len() < MAX_WARNINGS => {
                warnings.push(ignored(&place, directive))
            }
            _ => {}
        }
    }
    if header.place.is_empty() {
        return Err(broken(&format!("{origin}:1"), "no comment names the tool").with_fix("start with `// @tool NAME`"));
    }
    Ok(header)
}

pub(super) fn from_toml(origin: &str, text: &str, warnings: &mut Vec<Finding>) -> Result<Header, Finding> {
    #[derive(Deserialize)]
    struct Manifest {
        tool: Header,
    }
    let unreadable = |message| Finding::warning(Code::BadScript, message);
    let document = Document::parse(origin, text).map_err(unreadable)?;
    let place = |key: &[&str]| format!("{origin}:{}", document.line(key));
    let (Manifest { tool: mut header }, unknown) = document.decode().map_err(unreadable)?;

    for key in unknown.iter().take(MAX_WARNINGS) {
        let key: Vec<_> = key.iter().map(String::as_str).collect();
        warnings.push(ignored(&place(&key), key.last().unwrap_or(&"")));
    }

    header.place = place(&["tool", "name"]);
    // Adding the parameters again checks them.
    for (index, parameter) in std::mem::take(&mut header.params).into_iter().enumerate() {
        header.add(&place(&["tool", "params", &index.to_string()]), parameter)?;
    }
    Ok(header)
}

fn parameter(place: &str, text: &str) -> Result<Parameter, Finding> {
    let (name, rest) = first_word(text);
    let (kind, rest) = first_word(rest);
    let (need, description) = first_word(rest);
    if !["required", "optional"].contains(&need) {
        let form = "write `// @param NAME TYPE required|optional \"DESCRIPTION\"`";
        return Err(broken(place, "this `@param` is neither `required` nor `optional`").with_fix(form));
    }
    let description = description.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(description);
    Ok(Parameter {
        name: name.into(),
        kind: kind.into(),
        required: need == "required",
        description: description.into(),
    })
}

fn first_word(text: &str) -> (&str, &str) {
    let text = text.trim();
    match text.split_once(char::is_whitespace) {
        Some((word, rest)) => (word, rest.trim_start()),
        None => (text, ""),
    }
}

fn broken(place: &str, what: &str) -> Finding {
    Finding::warning(Code::BadScript, format!("{place}: {what}"))
}

fn ignored(place: &str, key: &str) -> Finding {
    if ["accepts", "produces"].contains(&key.trim_start_matches('@')) {
        let message = format!("{place}: lev does not implement `{key}`: scripts take and return only text");
        return Finding::warning(Code::NotImplemented, message);
    }
    let mut finding = Finding::warning(Code::UnknownKey, format!("{place}: unknown key `{key}` has no effect"));
    if key.starts_with('@') {
        finding.fix = did_you_mean(key, DIRECTIVES);
    }
    finding
}
