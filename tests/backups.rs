//! Copies of a home, and `lev backup`.
