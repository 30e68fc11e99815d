//! A project acts only once it is trusted.
