//! A run outlasts a provider's trouble, and a budget holds through it.
