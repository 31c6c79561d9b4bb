//! The deliveries that a message is due, whichever pipes make them.

use std::fmt;

use crate::message::Sent;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Leg {
    /// The only leg of a plain route, and the one on which bad messages fail.
    Main,
    /// A second action to the output of `Main`.
    Audit,
    /// An action to another output.
    Archive,
    /// `on_fail`.
    Dead,
}

impl Leg {
    pub const ALL: [Self; 4] = [Self::Main, Self::Audit, Self::Archive, Self::Dead];

    pub fn wants(self, message: &Sent) -> bool {
        match self {
            Self::Main => !message.is_bad,
            Self::Audit | Self::Archive => true,
            Self::Dead => message.is_bad,
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|leg| leg.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Main => "main",
            Self::Audit => "audit",
            Self::Archive => "archive",
            Self::Dead => "dead",
        }
    }
}

impl fmt::Display for Leg {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
