//! Secret values stay out of confined commands, the journal and the prompt.
