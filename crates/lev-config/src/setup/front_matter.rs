//! Reads the YAML at the start of a Markdown file.
//!
//! People write a description as they would a sentence, with colons and brackets that YAML takes for syntax. So the
//! fields that hold free text are quoted before the parser sees them.

use serde::Deserialize;
use serde_json::{Map, Value};

const FREE_TEXT_KEYS: &[&str] = &["argument-hint", "description", "when_to_use"];
/// Only one of these ends a free text whose further lines are not indented.
const OTHER_KEYS: &[&str] = &[
    "agent",
    "allowed-tools",
    "arguments",
    "background",
    "color",
    "compatibility",
    "context",
    "disable-model-invocation",
    "disallowed-tools",
    "disallowedTools",
    "effort",
    "hooks",
    "isolation",
    "license",
    "maxTurns",
    "mcpServers",
    "metadata",
    "model",
    "name",
    "paths",
    "permissionMode",
    "skills",
    "tools",
    "user-invocable",
];

/// A Markdown file, taken apart.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Document {
    fields: Map<String, Value>,
    pub body: String,
}

/// A value in any of the forms in which these files give one.
#[derive(Deserialize)]
#[serde(untagged)]
enum Field {
    Text(String),
    Flag(bool),
    Number(serde_json::Number),
    List(Vec<Field>),
}

impl Field {
    fn into_text(self) -> String {
        match self {
            Self::Text(text) => text.trim().to_owned(),
            Self::Flag(flag) => flag.to_string(),
            Self::Number(number) => number.to_string(),
            Self::List(items) => items.into_iter().map(Self::into_text).collect::<Vec<_>>().join(", "),
        }
    }
}

impl Document {
    /// A file that does not start with a line of `---` is all body.
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut lines = text.trim_start().lines();
        if lines.next().map(str::trim_end) != Some("---") {
            return Ok(Self { fields: Map::new(), body: text.trim().to_owned() });
        }
        let lines: Vec<&str> = lines.collect();
        let Some(end) = lines.iter().position(|line| line.trim_end() == "---") else {
            return Err("its front matter has no end; close it with a line of `---`".into());
        };
        let yaml = &lines[..end];
        let fields = fields_of(&with_quotes(yaml, needs_quotes, is_indented))
            .or_else(|error| fields_of(&with_quotes(yaml, needs_quotes, starts_no_field)).map_err(|_| error))
            .or_else(|error| fields_of(&with_quotes(yaml, may_need_quotes, |_| false)).map_err(|_| error));
        let fields = fields.map_err(|error| format!("its front matter is not valid YAML: {error}"))?;
        Ok(Self { fields, body: lines[end + 1..].join("\n").trim().to_owned() })
    }

    pub fn has(&self, key: &str) -> bool {
        self.fields.get(key).is_some_and(|value| !value.is_null())
    }

    /// The field's text, unless it is missing or blank.
    pub fn text(&self, key: &str) -> Option<String> {
        let text = Field::deserialize(self.fields.get(key)?).ok()?.into_text();
        if text.is_empty() { None } else { Some(text) }
    }

    pub fn flag(&self, key: &str) -> Option<bool> {
        match self.text(key)?.to_lowercase().as_str() {
            "true" | "yes" | "on" => Some(true),
            "false" | "no" | "off" => Some(false),
            _ => None,
        }
    }

    /// The items of a list, or of a text that has commas or spaces between them. Those in brackets do not count.
    pub fn list(&self, key: &str) -> Vec<String> {
        self.split(key, |c| c == ',' || c.is_whitespace())
    }

    /// As [`Self::list`], for items that may hold spaces.
    pub fn paths(&self, key: &str) -> Vec<String> {
        self.split(key, |c| c == ',')
    }

    fn split(&self, key: &str, separates: impl Fn(char) -> bool) -> Vec<String> {
        let text = self.text(key).unwrap_or_default();
        let mut depth = 0_usize;
        let items = text.split(|c| {
            match c {
                '(' | '{' => depth += 1,
                ')' | '}' => depth = depth.saturating_sub(1),
                _ => {}
            }
            depth == 0 && separates(c)
        });
        let items = items.map(|item| item.trim().trim_matches(['"', '\'']).to_owned());
        items.filter(|item| !item.is_empty()).collect()
    }
}

fn fields_of(yaml: &str) -> Result<Map<String, Value>, String> {
    match lev_tools::output::yaml::read(yaml)?.into_iter().next() {
        Some(Value::Object(fields)) => Ok(fields),
        Some(Value::Null) | None => Ok(Map::new()),
        Some(_) => Err("it must hold lines such as `description: …`".into()),
    }
}

fn is_indented(line: &str) -> bool {
    line.is_empty() || line.starts_with([' ', '\t'])
}

fn starts_no_field(line: &str) -> bool {
    line.split_once(':').is_none_or(|(key, _)| !FREE_TEXT_KEYS.contains(&key) && !OTHER_KEYS.contains(&key))
}

/// The YAML with each unquoted text in quotes. Every line keeps its number in the file, for the parser's messages.
fn with_quotes(lines: &[&str], needs_quotes: fn(&str, &str) -> bool, continues: fn(&str) -> bool) -> String {
    let mut yaml = String::from("\n");
    let mut lines = lines.iter().peekable();
    while let Some(line) = lines.next() {
        let Some((key, value)) = key_and_value(line).filter(|(key, value)| needs_quotes(key, value)) else {
            yaml += &format!("{line}\n");
            continue;
        };
        let mut parts = vec![value];
        while let Some(next) = lines.next_if(|next| continues(next)) {
            parts.push(next.trim());
        }
        yaml += &format!("{key}: {}{}", Value::from(parts.join(" ")), "\n".repeat(parts.len()));
    }
    yaml
}

/// In a free text, a `#` starts no comment.
fn key_and_value(line: &str) -> Option<(&str, &str)> {
    let (key, value) = line.split_once(':')?;
    match value.split_once(" #") {
        Some((before_comment, _)) if !FREE_TEXT_KEYS.contains(&key) => Some((key, before_comment.trim())),
        Some(_) | None => Some((key, value.trim())),
    }
}

/// For a last try: a free text whose own quotes are amiss, and a nested value with a colon.
fn may_need_quotes(key: &str, value: &str) -> bool {
    let is_quoted_text = FREE_TEXT_KEYS.contains(&key) && value.starts_with(['"', '\'']);
    is_quoted_text || needs_quotes(key.trim_start(), value)
}

fn needs_quotes(key: &str, value: &str) -> bool {
    if !FREE_TEXT_KEYS.contains(&key) {
        // `*` starts an alias, where a glob or all tools are meant.
        let is_plain_field =
            !is_indented(key) && !key.starts_with(['#', '-']) && !value.starts_with(['"', '\'', '[', '{']);
        return is_plain_field && (value.starts_with(['*', '@', '`']) || value.contains(": "));
    }
    match value.chars().next() {
        None | Some('|' | '>') => false,
        Some(quote @ ('"' | '\'')) => !value.ends_with(quote) && value[1..].contains(&format!("{quote} ")),
        Some('[') => value.contains(']'),
        Some('{') => value.contains('}'),
        Some(_) => true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn description(yaml: &str) -> Option<String> {
        Document::parse(&format!("---\nname: a\n{yaml}\nmodel: b\n---\nBody")).unwrap().text("description")
    }

    #[test]
    fn a_description_is_read_as_people_write_it() {
        let table = [
            ("description: Use when: tests fail", "Use when: tests fail"),
            ("description: Fix issue #12", "Fix issue #12"),
            ("description: \"Quoted: \\\"yes\\\"\"", "Quoted: \"yes\""),
            ("description: 'It''s so'", "It's so"),
            ("description: \"Fast\" checks", "\"Fast\" checks"),
            ("description: 'It's so'", "'It's so'"),
            ("description: Plain\nmetadata:\n  short: Use when: asked", "Plain"),
            ("description: [Beta] Checks", "[Beta] Checks"),
            ("description: >-\n  Two\n  lines", "Two lines"),
            ("description: Two\n  lines: here", "Two lines: here"),
            ("description:\n  On the next line", "On the next line"),
            ("description: Examples:\n<example>\nuser: hi\n</example>", "Examples: <example> user: hi </example>"),
        ];
        for (yaml, expected) in table {
            assert_eq!(description(yaml).as_deref(), Some(expected), "{yaml}");
        }
    }

    #[test]
    fn a_list_may_have_commas_spaces_or_dashes() {
        let forms = [
            "tools: Bash(git add:*), Read",
            "tools: Bash(git add:*) Read",
            "tools: Bash(git add:*) Read # note: no edits",
            "tools: [\"Bash(git add:*)\", Read]",
            "tools:\n  - Bash(git add:*)\n  - Read",
        ];
        for yaml in forms {
            let document = Document::parse(&format!("---\n{yaml}\n---\n")).unwrap();
            assert_eq!(document.list("tools"), ["Bash(git add:*)", "Read"], "{yaml}");
        }
        let document = Document::parse("---\npaths: **/*.{ts,tsx}, my docs/*\n---\n").unwrap();
        assert_eq!(document.paths("paths"), ["**/*.{ts,tsx}", "my docs/*"]);
    }

    #[test]
    fn a_file_without_front_matter_is_all_body_and_a_broken_one_names_its_line() {
        assert_eq!(Document::parse("Do it.\n\n---\nmore\n").unwrap().body, "Do it.\n\n---\nmore");
        assert!(Document::parse("---\nname: a\n").unwrap_err().contains("has no end"));
        let error = Document::parse("---\ndescription: a\n  b\ntools: [Read\nname: }\n---\n").unwrap_err();
        assert!(error.contains("not valid YAML") && error.contains("line 5"), "{error}");
    }
}
