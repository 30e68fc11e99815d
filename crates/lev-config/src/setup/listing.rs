//! Lists skills or sub-agents for the model, in the room that they may take of its prompt.

use lev_protocol::text::excerpt;

/// The lengths to which descriptions are cut, from the first that is tried to the last.
const DESCRIPTION_CHARS: [usize; 5] = [1024, 400, 200, 100, 50];
/// Names alone may take this many times the room, since what is not named is never used.
const ROOM_FOR_NAMES: usize = 2;

/// One skill or sub-agent.
pub(super) struct Item<'a> {
    pub name: &'a str,
    pub description: &'a str,
    /// It is given only while there is room for all.
    pub path: Option<String>,
}

pub(super) fn list(items: &[Item<'_>], room_bytes: usize) -> String {
    let line = |item: &Item<'_>, max_chars| {
        let description = item.description.split_whitespace().collect::<Vec<_>>().join(" ");
        format!("- {}: {}", item.name, excerpt(&description, max_chars))
    };
    let in_full = |item: &Item<'_>| {
        let path = item.path.as_ref().map(|path| format!(" ({path})")).unwrap_or_default();
        format!("{}{path}", line(item, DESCRIPTION_CHARS[0]))
    };
    let whole = items.iter().map(in_full).collect::<Vec<_>>().join("\n");
    if whole.len() <= room_bytes {
        return whole;
    }
    for max_chars in DESCRIPTION_CHARS {
        let shortened = items.iter().map(|item| line(item, max_chars)).collect::<Vec<_>>().join("\n");
        if shortened.len() <= room_bytes {
            return shortened;
        }
    }
    names(items, room_bytes * ROOM_FOR_NAMES)
}

fn names(items: &[Item<'_>], room_bytes: usize) -> String {
    let mut text = String::new();
    for (position, item) in items.iter().enumerate() {
        if text.len() + item.name.len() > room_bytes {
            return format!("{text}and {} more", items.len() - position);
        }
        text += &format!("{}, ", item.name);
    }
    text.trim_end_matches([',', ' ']).to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_go_first_then_the_ends_of_descriptions_and_names_last() {
        let description = "word ".repeat(30);
        let item = |name| Item { name, description: &description, path: Some("/a/SKILL.md".into()) };
        let items = [item("first"), item("second")];
        assert!(list(&items, 1000).ends_with("word (/a/SKILL.md)"));
        assert!(list(&items, 320).ends_with("word word"));
        assert_eq!(list(&items, 130).matches('…').count(), 2);
        assert_eq!(list(&items, 20), "first, second");
        assert_eq!(list(&items, 4), "first, and 1 more");
    }
}
