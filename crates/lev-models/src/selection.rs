//! Picks a run's model, and works out its window, longest reply and price.

pub(crate) mod capabilities;
pub(crate) mod choice;
pub(crate) mod prices;
pub(crate) mod sizing;
