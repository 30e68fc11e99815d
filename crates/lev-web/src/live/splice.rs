//! Says how to make one text out of another, so that a long reply is not sent again with each word.

use serde::Serialize;

/// A new text: the old one's start, then `text`, then the old one's end. Lengths count UTF-16 units.
#[derive(Debug, Serialize)]
pub struct Splice<'a> {
    kept_start: usize,
    text: &'a str,
    kept_end: usize,
}

impl<'a> Splice<'a> {
    pub fn between(old: &str, new: &'a str) -> Self {
        let same_at_start = old.bytes().zip(new.bytes()).take_while(|(one, other)| one == other).count();
        let (start, new_rest) = new.split_at(new.floor_char_boundary(same_at_start));
        let old_rest = &old[start.len()..];
        let pairs_from_end = old_rest.bytes().rev().zip(new_rest.bytes().rev());
        let same_at_end = pairs_from_end.take_while(|(one, other)| one == other).count();
        let (text, end) = new_rest.split_at(new_rest.ceil_char_boundary(new_rest.len() - same_at_end));
        Self { kept_start: start.encode_utf16().count(), text, kept_end: end.encode_utf16().count() }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_splice_of_the_old_text_gives_the_new_one(old in "[aéè😀😁]{0,8}", new in "[aéè😀😁]{0,8}") {
            let splice = Splice::between(&old, &new);
            let old: Vec<_> = old.encode_utf16().collect();
            let mut made = old[..splice.kept_start].to_vec();
            made.extend(splice.text.encode_utf16());
            made.extend(&old[old.len() - splice.kept_end..]);
            prop_assert_eq!(String::from_utf16(&made).unwrap(), new);
        }
    }

    #[test]
    fn only_what_was_added_is_sent() {
        assert_eq!(Splice::between("<p>one</p>", "<p>one two</p>").text, " two");
    }
}
