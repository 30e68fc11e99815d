//! What a run tree may spend, and what has been spent.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::{Error, ErrorCode, Usage};

/// One of the three limits of a [`Budget`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Limit {
    Tokens,
    Time,
    #[serde(other)]
    Cost,
}

impl Limit {
    pub fn flag_name(self) -> &'static str {
        self.flag().split(' ').next().unwrap_or_default()
    }

    /// The flag that raises it, with a placeholder for its value.
    pub fn flag(self) -> &'static str {
        match self {
            Self::Cost => "--max-cost USD",
            Self::Tokens => "--max-tokens N",
            Self::Time => "--max-time DURATION",
        }
    }
}

/// The limits for a run and all below it together, over all their turns.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Budget {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_cost_usd: Option<f64>,
    /// Prompt and completion tokens together.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_tokens: Option<u64>,
    /// Time in which a model call or a tool of the tree is running.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_time_ms: Option<u64>,
}

impl Budget {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// These limits, and those of `base` where one is unset.
    #[must_use]
    pub fn over(self, base: Self) -> Self {
        Self {
            max_cost_usd: self.max_cost_usd.or(base.max_cost_usd),
            max_tokens: self.max_tokens.or(base.max_tokens),
            max_time_ms: self.max_time_ms.or(base.max_time_ms),
        }
    }

    /// The first of these limits that is above that of `cap`. One that is unset is not.
    pub fn first_above(self, cap: Self) -> Option<Limit> {
        fn is_above<T: PartialOrd>(wished: Option<T>, cap: Option<T>) -> bool {
            cap.is_some() && wished > cap
        }
        if is_above(self.max_cost_usd, cap.max_cost_usd) {
            Some(Limit::Cost)
        } else if is_above(self.max_tokens, cap.max_tokens) {
            Some(Limit::Tokens)
        } else if is_above(self.max_time_ms, cap.max_time_ms) {
            Some(Limit::Time)
        } else {
            None
        }
    }

    pub fn check(self) -> Result<Self, Error> {
        let is_cost_sound = self.max_cost_usd.is_none_or(|cost| cost.is_finite() && cost > 0.0);
        if is_cost_sound && self.max_tokens != Some(0) && self.max_time_ms != Some(0) {
            return Ok(self);
        }
        Err(Error::new(ErrorCode::BadArgument, "a limit on cost, tokens or time must be a number above 0"))
    }

    /// The first limit that `spent` has reached, and a sentence on it.
    pub fn reached(self, spent: Spent) -> Option<(Limit, String)> {
        let seconds = |ms: u64| format!("{} s", (ms as f64 / 100.0).round() / 10.0);
        let sentence = |used: String, most: String| format!("it has used {used}, and its limit is {most}");
        if let Some(most) = self.max_cost_usd
            && spent.cost_usd >= most
        {
            return Some((Limit::Cost, sentence(dollars(spent.cost_usd), dollars(most))));
        }
        if let Some(most) = self.max_tokens
            && spent.tokens >= most
        {
            return Some((Limit::Tokens, sentence(format!("{} tokens", spent.tokens), most.to_string())));
        }
        if let Some(most) = self.max_time_ms
            && spent.time_ms >= most
        {
            return Some((Limit::Time, sentence(seconds(spent.time_ms), seconds(most))));
        }
        None
    }
}

/// Writes an amount to the cent, or with more places if it is under a dollar.
pub fn dollars(amount: f64) -> String {
    if amount >= 1.0 || amount == 0.0 { format!("${amount:.2}") } else { format!("${amount:.4}") }
}

/// What a run and all below it have used of their budget.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Spent {
    pub cost_usd: f64,
    pub tokens: u64,
    pub time_ms: u64,
}

/// What one agent used of one model on one day.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spending {
    /// `YYYY-MM-DD`, in UTC.
    pub day: String,
    pub model: String,
    pub agent: String,
    /// The root of the project, if the request asked for it. Runs that have been erased have none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub project: Option<PathBuf>,
    #[serde(flatten)]
    pub sum: CallTotals,
}

/// The sum over some model calls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CallTotals {
    pub calls: u64,
    #[serde(flatten)]
    pub usage: Usage,
    /// The cost of the calls whose price was known.
    pub cost_usd: f64,
    pub unpriced_calls: u64,
}

impl CallTotals {
    pub fn add(&mut self, other: &Self) {
        self.calls += other.calls;
        self.unpriced_calls += other.unpriced_calls;
        self.usage = self.usage + other.usage;
        self.cost_usd += other.cost_usd;
    }

    /// The cost, in words that allow for the calls with no known price.
    pub fn cost_text(&self) -> String {
        match self.unpriced_calls {
            0 => dollars(self.cost_usd),
            unpriced if unpriced == self.calls => "unknown".into(),
            _ => format!("over {}", dollars(self.cost_usd)),
        }
    }
}
