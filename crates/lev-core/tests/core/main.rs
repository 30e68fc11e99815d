//! The core's tests, with a module for each subject.

mod stored;
