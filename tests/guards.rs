//! Restrictions hold on every path.
