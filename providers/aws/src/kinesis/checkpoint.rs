//! Places in a shard, and the text that they are stored as.

use std::cmp::Ordering;
use std::fmt::{self, Display};
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

const UNREADABLE: &str = "not a checkpoint";

/// A message's place in its shard.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Position {
    /// A decimal number too large for any integer type.
    pub sequence: Arc<str>,
    /// Its place in an aggregate.
    pub sub_sequence: Option<u32>,
}

impl Ord for Position {
    fn cmp(&self, other: &Self) -> Ordering {
        let rank = (self.sequence.len(), &self.sequence, self.sub_sequence);
        rank.cmp(&(other.sequence.len(), &other.sequence, other.sub_sequence))
    }
}

impl PartialOrd for Position {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Display for Position {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.sequence)?;
        self.sub_sequence.map_or(Ok(()), |sub_sequence| write!(formatter, ".{sub_sequence}"))
    }
}

impl FromStr for Position {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (sequence, sub_sequence) = match text.split_once('.') {
            Some((sequence, sub_sequence)) => (sequence, Some(number(sub_sequence)?)),
            None => (text, None),
        };
        let is_number = !sequence.is_empty() && sequence.bytes().all(|byte| byte.is_ascii_digit());
        is_number.then(|| Self { sequence: sequence.into(), sub_sequence }).ok_or(UNREADABLE)
    }
}

/// Where reading a shard goes on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum Checkpoint {
    Oldest,
    /// Unix milliseconds. Unlike Kinesis's `LATEST`, a time means the same on every restart.
    Since(i64),
    After(Position),
    /// At this message, with the runs of those that are finished from it on.
    At(Position, Option<Arc<str>>),
    /// The shard is closed, and all of it has been delivered.
    Ended,
}

impl From<Checkpoint> for String {
    fn from(checkpoint: Checkpoint) -> Self {
        match checkpoint {
            Checkpoint::Oldest => "oldest".into(),
            Checkpoint::Since(millis) => format!("since:{millis}"),
            Checkpoint::After(position) => format!("after:{position}"),
            Checkpoint::At(position, None) => format!("at:{position}"),
            Checkpoint::At(position, Some(runs)) => format!("at:{position}:{runs}"),
            Checkpoint::Ended => "ended".into(),
        }
    }
}

impl TryFrom<String> for Checkpoint {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        match text.split_once(':').unwrap_or((&text, "")) {
            ("oldest", "") => Ok(Self::Oldest),
            ("ended", "") => Ok(Self::Ended),
            ("since", millis) => number(millis).map(Self::Since),
            ("after", position) => position.parse().map(Self::After),
            ("at", rest) => match rest.split_once(':') {
                Some((position, runs)) => Ok(Self::At(position.parse()?, Some(runs.into()))),
                None => Ok(Self::At(rest.parse()?, None)),
            },
            _ => Err(UNREADABLE),
        }
    }
}

fn number<T: FromStr>(text: &str) -> Result<T, &'static str> {
    text.parse().map_err(|_| UNREADABLE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn positions_compare_as_numbers() {
        let at = |sequence: &str, sub_sequence| Position { sequence: sequence.into(), sub_sequence };
        assert!([at("9", None), at("10", Some(2)), at("10", Some(10)), at("11", None)].is_sorted());
    }

    #[test]
    fn checkpoints_read_back_and_damaged_ones_are_refused() {
        for text in ["oldest", "ended", "since:1700000000000", "after:495", "after:495.0", "at:4", "at:4.1:AQ"] {
            assert_eq!(Checkpoint::try_from(text.to_owned()).map(String::from), Ok(text.to_owned()));
        }
        for text in ["", "LATEST", "since:", "after:", "after:4x", "after:4.", "ended:1", "at::AQ"] {
            assert!(Checkpoint::try_from(text.to_owned()).is_err(), "{text}");
        }
    }
}
