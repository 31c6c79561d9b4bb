//! Comparisons: a missing field satisfies only `!=` and `not in`, and types do not mix.

use std::cmp::Ordering;

use minijinja::Value;
use minijinja::value::ValueKind;

use super::is_missing;
use crate::json::MAX_DEPTH;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    In,
}

impl Comparison {
    /// MiniJinja's names for each as a test.
    pub const NAMES: [(Self, &[&str]); 7] = [
        (Self::Equal, &["eq", "equalto", "=="]),
        (Self::NotEqual, &["ne", "!="]),
        (Self::Less, &["lt", "lessthan", "<"]),
        (Self::LessOrEqual, &["le", "<="]),
        (Self::Greater, &["gt", "greaterthan", ">"]),
        (Self::GreaterOrEqual, &["ge", ">="]),
        (Self::In, &["in"]),
    ];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize].1[0]
    }

    pub fn holds(self, left: &Value, right: &Value) -> bool {
        match self {
            Self::Equal => equal(left, right, 0),
            Self::NotEqual => !equal(left, right, 0),
            Self::Less => order(left, right).is_some_and(Ordering::is_lt),
            Self::LessOrEqual => order(left, right).is_some_and(Ordering::is_le),
            Self::Greater => order(left, right).is_some_and(Ordering::is_gt),
            Self::GreaterOrEqual => order(left, right).is_some_and(Ordering::is_ge),
            Self::In => contains(right, left),
        }
    }
}

/// Orders two numbers, two booleans, or two of strings and bytes.
fn order(left: &Value, right: &Value) -> Option<Ordering> {
    match (left.kind(), right.kind()) {
        (ValueKind::Number, ValueKind::Number) | (ValueKind::Bool, ValueKind::Bool) => Some(left.cmp(right)),
        _ => Some(left.as_bytes()?.cmp(right.as_bytes()?)),
    }
}

fn equal(left: &Value, right: &Value, depth: usize) -> bool {
    use ValueKind::{Iterable, Map, Seq};
    match (left.kind(), right.kind()) {
        // Only a namespace that holds itself gets this deep.
        _ if depth > 2 * MAX_DEPTH => false,
        (ValueKind::None, ValueKind::None) => true,
        (Seq | Iterable, Seq | Iterable) => {
            let (Ok(mut left), Ok(mut right)) = (left.try_iter(), right.try_iter()) else { return false };
            left.all(|left| right.next().is_some_and(|right| equal(&left, &right, depth + 1))) && right.next().is_none()
        }
        (Map, Map) => {
            let agree = |key| match (left.get_item(&key), right.get_item(&key)) {
                (Ok(left), Ok(right)) => equal(&left, &right, depth + 1),
                _ => false,
            };
            left.len() == right.len() && left.try_iter().is_ok_and(|mut keys| keys.all(agree))
        }
        _ => order(left, right) == Some(Ordering::Equal),
    }
}

fn contains(container: &Value, wanted: &Value) -> bool {
    match container.kind() {
        _ if is_missing(wanted) => false,
        ValueKind::Map => container.get_item(wanted).is_ok_and(|value| !value.is_undefined()),
        ValueKind::Seq | ValueKind::Iterable => {
            container.try_iter().is_ok_and(|mut elements| elements.any(|element| equal(&element, wanted, 0)))
        }
        _ => Option::zip(container.as_bytes(), wanted.as_bytes())
            .is_some_and(|(text, part)| memchr::memmem::find(text, part).is_some()),
    }
}
