//! No write loses anyone's work.
