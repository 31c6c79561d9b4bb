//! Times, which templates hold as RFC 3339 text.

use std::time::SystemTime;

use jiff::Timestamp;
use jiff::fmt::strtime;
use jiff::tz::TimeZone;
use minijinja::{Environment, Value};

use super::{Outcome, failure};
use crate::RenderError;
use crate::value::Datum;

pub fn register(environment: &mut Environment<'static>) {
    environment.add_function("now", || -> Outcome<String> { Ok(rfc3339(SystemTime::now())?) });
    environment.add_filter("date", date);
    environment.add_filter("strftime", date);
    environment.add_filter("unix", unix);
}

/// Always in UTC and with milliseconds, so that times compare as text.
pub fn rfc3339(time: SystemTime) -> Result<String, RenderError> {
    Timestamp::try_from(time).map(|time| format!("{time:.3}")).map_err(|_| RenderError::new("the time is out of range"))
}

pub fn check_date_format(format: &str) -> Result<(), String> {
    formatted(Timestamp::UNIX_EPOCH, format, TimeZone::UTC).map(drop)
}

fn formatted(time: Timestamp, format: &str, zone: TimeZone) -> Result<String, String> {
    strtime::format(format, &time.to_zoned_datetime(zone)).map_err(|error| error.to_string())
}

fn read(value: &Value) -> Outcome<Timestamp> {
    parse_time(&Datum::of(value).text()?)
        .ok_or_else(|| failure("the value is neither an RFC 3339 time nor a Unix time"))
}

/// Reads RFC 3339, or Unix time in the unit that its size suggests.
pub fn parse_time(text: &str) -> Option<Timestamp> {
    let unix = || {
        let number = text.parse::<f64>().ok().filter(|number| number.is_finite())?;
        let units = [(1e11, 1_000_000_000), (1e14, 1_000_000), (1e17, 1_000)];
        let unit: i128 = units.into_iter().find(|(bound, _)| number.abs() < *bound).map_or(1, |(_, unit)| unit);
        let nanoseconds = match text.parse::<i128>() {
            Ok(whole) => whole * unit,
            // A float holds no more than microseconds.
            Err(_) => ((number * unit as f64 / 1e3).round() as i128).checked_mul(1_000)?,
        };
        Timestamp::from_nanosecond(nanoseconds).ok()
    };
    unix().or_else(|| text.parse().ok())
}

fn date(value: &Value, format: Option<&str>, zone: Option<&str>) -> Outcome<String> {
    let time = read(value)?;
    let Some(format) = format else { return Ok(format!("{time:.3}")) };
    let zone = zone.map_or(Ok(TimeZone::UTC), TimeZone::get).map_err(|_| failure("the time zone is unknown"))?;
    formatted(time, format, zone).map_err(failure)
}

fn unix(value: &Value, unit: Option<&str>) -> Outcome {
    let nanoseconds_in_unit = match unit {
        None | Some("s") => 1_000_000_000,
        Some("ms") => 1_000_000,
        Some("us") => 1_000,
        Some("ns") => 1,
        Some(_) => return Err(failure("the unit of `unix` is `s`, `ms`, `us` or `ns`")),
    };
    Ok(read(value)?.as_nanosecond().div_euclid(nanoseconds_in_unit).into())
}
