//! Finds the times that a cron expression names in a time zone. Times are Unix milliseconds.
//!
//! Invariant: as in Vixie cron, a time of day that the clocks skip falls at the end of the gap, and one that they
//! repeat counts once. An expression with `*` or a step in its time of day goes by the time that really passes.

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};
use lev_protocol::text::excerpt;
use lev_protocol::{Error, ErrorCode};

const CRON_HINT: &str = "give a minute, an hour, a day, a month and a weekday in quotes, \
                         such as '30 2 * * mon-fri', or @hourly, @daily or @weekly";

/// A cron expression in a time zone.
pub(crate) struct Calendar {
    cron: Cron,
    zone: TimeZone,
}

/// The zone with this IANA name, such as `Europe/Paris`, or with this POSIX rule.
pub fn time_zone(name: &str) -> Result<TimeZone, Error> {
    // This one needs no files.
    if name == "UTC" {
        return Ok(TimeZone::UTC);
    }
    TimeZone::get(name).or_else(|_| TimeZone::posix(name)).map_err(|_| {
        Error::new(ErrorCode::BadArgument, format!("this machine knows no time zone `{}`", excerpt(name, 80)))
            .with_hint("give a name such as Europe/Paris or UTC; the names come with the package tzdata")
    })
}

impl Calendar {
    pub fn new(expression: &str, zone: &str) -> Result<Self, Error> {
        let parser = CronParser::builder().sloppy_ranges(true).fixed_time_rule(FixedTimeRule::NoWildcard).build();
        let cron = parser.parse(expression).map_err(|error| {
            let why = error.to_string().to_lowercase();
            let message = format!("`{}` is no cron expression: {}", excerpt(expression, 80), why.trim_end_matches('.'));
            Error::new(ErrorCode::BadArgument, message).with_hint(CRON_HINT)
        })?;
        Ok(Self { cron, zone: time_zone(zone)? })
    }

    /// The first of its times that is later than `at_ms`.
    pub fn first_after(&self, at_ms: i64) -> Option<i64> {
        let next = self.cron.find_next_occurrence(&self.second_of(at_ms)?, false).ok()?;
        Some(next.timestamp().as_millisecond())
    }

    /// The last of its times that is not later than `at_ms`.
    pub fn last_until(&self, at_ms: i64) -> Option<i64> {
        let last = self.cron.find_previous_occurrence(&self.second_of(at_ms)?, true).ok()?;
        Some(last.timestamp().as_millisecond())
    }

    /// The start of the second in which `at_ms` lies.
    fn second_of(&self, at_ms: i64) -> Option<ZonedDateTime> {
        let second = Timestamp::from_second(at_ms.div_euclid(1000)).ok()?;
        Some(second.to_zoned_datetime(self.zone.clone()))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    /// Central Europe's rule, which needs no files. In 2026 its clocks change on 29 March and 25 October.
    const PARIS: &str = "CET-1CEST,M3.5.0,M10.5.0/3";

    fn ms(time: &str) -> i64 {
        time.parse::<Timestamp>().unwrap().as_millisecond()
    }

    /// The next three times, as the clocks in Paris show them.
    fn times(expression: &str, after: &str) -> Vec<String> {
        let calendar = Calendar::new(expression, PARIS).unwrap();
        let times = std::iter::successors(Some(ms(after)), |at_ms| calendar.first_after(*at_ms)).skip(1);
        times.take(3).map(|at_ms| calendar.second_of(at_ms).unwrap().strftime("%d %H:%M %Z").to_string()).collect()
    }

    #[test]
    fn a_time_that_the_clocks_skip_falls_at_the_end_of_the_gap() {
        assert_eq!(times("30 2 * * *", "2026-03-28T00:00Z"), ["28 02:30 CET", "29 03:00 CEST", "30 02:30 CEST"]);
        assert_eq!(times("0,30 2,3 * * *", "2026-03-29T00:00Z"), ["29 03:00 CEST", "29 03:30 CEST", "30 02:00 CEST"]);
    }

    #[test]
    fn a_time_that_the_clocks_repeat_counts_once_but_an_interval_goes_on() {
        assert_eq!(times("30 2 * * *", "2026-10-24T00:00Z"), ["24 02:30 CEST", "25 02:30 CEST", "26 02:30 CET"]);
        assert_eq!(times("30 2,14 * * *", "2026-10-25T00:00Z"), ["25 02:30 CEST", "25 14:30 CET", "26 02:30 CET"]);
        assert_eq!(times("30 * * * *", "2026-10-25T00:00Z"), ["25 02:30 CEST", "25 02:30 CET", "25 03:30 CET"]);
    }

    #[test]
    fn a_day_that_never_comes_gives_no_time() {
        assert_eq!(times("0 0 30 2 *", "2026-01-01T00:00Z"), [""; 0]);
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        /// A firing is known by its time, so one that is made up for must get the time that it would have had.
        #[test]
        fn looking_back_finds_the_same_times_as_looking_ahead(
            minute in prop::sample::select(&["0", "30", "0,45", "*/20", "*"][..]),
            hour in prop::sample::select(&["2", "3", "1-3", "2,14", "*/2", "*"][..]),
            change in prop::sample::select(&["2026-03-29T01:00Z", "2026-10-25T01:00Z"][..]),
            shift_ms in -7_200_000..7_200_000_i64,
        ) {
            let calendar = Calendar::new(&format!("{minute} {hour} * * *"), PARIS).unwrap();
            let now_ms = ms(change) + shift_ms;
            let last = calendar.last_until(now_ms).unwrap();
            let next = calendar.first_after(now_ms).unwrap();
            prop_assert!(last <= now_ms && now_ms < next);
            prop_assert_eq!(calendar.first_after(last), Some(next));
            prop_assert_eq!(calendar.first_after(last - 1), Some(last));
            prop_assert_eq!(calendar.last_until(next), Some(next));
        }

        #[test]
        fn no_expression_panics(expression in "([-0-9*/,#?+@LWé]{1,4} ){4,7}") {
            if let Ok(calendar) = Calendar::new(&expression, PARIS) {
                calendar.first_after(0);
            }
        }
    }
}
