//! The pieces that pages are made of.
//!
//! The script acts on these attributes:
//! - `data-src`: the element's content is fetched from there once it comes into view. With `data-replace`, what is
//!   fetched takes the element's place.
//! - `data-own`: a new rendering leaves the element's content alone.
//! - `data-guard`: the element takes no tap just after it has appeared or moved.
//! - `data-draft`: what is typed in this form is kept under that name until it has been sent.
//! - `data-confirm`: the button asks this first.

pub mod cards;
pub mod diff;
pub mod entries;
pub mod highlight;
pub mod layout;
pub mod markdown;
pub mod words;
