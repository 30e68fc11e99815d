//! A run that has not done its work never looks as if it had.
