//! The names that templates can call, for checking at load.

use std::ops::RangeInclusive;

use crate::CompileError;
use crate::value::Comparison;

/// A filter of pipe's own. It takes its operands in the exact form.
pub struct Helper {
    pub name: &'static str,
    /// How many follow the value that it works on.
    arguments: RangeInclusive<usize>,
    usage: &'static str,
}

impl Helper {
    const fn new(name: &'static str, arguments: RangeInclusive<usize>, usage: &'static str) -> Self {
        Self { name, arguments, usage }
    }

    pub fn check_arguments(&self, given: usize) -> Result<(), CompileError> {
        if self.arguments.contains(&given) {
            return Ok(());
        }
        let Self { name, usage, .. } = self;
        Err(CompileError::new(format!("wrong number of arguments to `{name}`"))
            .help(format!("write `x | {name}{usage}`")))
    }
}

pub const HELPERS: &[Helper] = &[
    Helper::new("base64decode", 0..=0, ""),
    Helper::new("base64encode", 0..=0, ""),
    Helper::new("date", 0..=2, "('%Y-%m-%d', 'Europe/London')"),
    Helper::new("fromjson", 0..=0, ""),
    Helper::new("hmac_sha256", 1..=2, "(key)"),
    Helper::new("join", 0..=1, "(', ')"),
    Helper::new("pointer", 1..=1, "('/a/0')"),
    Helper::new("regex_captures", 1..=1, "(pattern)"),
    Helper::new("regex_replace", 2..=2, "(pattern, replacement)"),
    Helper::new("sha256", 0..=1, ""),
    Helper::new("strftime", 0..=2, "('%Y-%m-%d', 'Europe/London')"),
    Helper::new("string", 0..=0, ""),
    Helper::new("tojson", 0..=1, ""),
    Helper::new("unix", 0..=1, "('ms')"),
    Helper::new("urldecode", 0..=0, ""),
    Helper::new("urlencode", 0..=0, ""),
];

/// MiniJinja's filters on text. Their operand is printed first, or `null` would read as `None`.
pub const TEXT_FILTERS: &[&str] =
    &["capitalize", "e", "escape", "indent", "lines", "lower", "replace", "safe", "split", "title", "trim", "upper"];

const OTHER_FILTERS: &[&str] = &[
    "abs",
    "attr",
    "batch",
    "bool",
    "chain",
    "count",
    "d",
    "default",
    "dictsort",
    "first",
    "float",
    "format",
    "groupby",
    "int",
    "items",
    "last",
    "length",
    "list",
    "map",
    "max",
    "min",
    "pprint",
    "reject",
    "rejectattr",
    "reverse",
    "round",
    "select",
    "selectattr",
    "slice",
    "sort",
    "sum",
    "unique",
    "zip",
];

/// Those with a variant `__exact_NAME`, which gives its result in the exact form.
pub const EXACT_FILTERS: &[&str] =
    &["first", "fromjson", "items", "last", "pointer", "tojson", "urlencode", "__go_printf"];

pub const GO_FILTERS: &[&str] = &["__go_len", "__go_print", "__go_printf"];

/// Go's best-known template library has these too, with their value last. A direct call could mean either.
pub const ORDERED_OTHERWISE_IN_SPRIG: &[&str] = &["date", "default", "indent", "join", "replace", "split"];

pub const FUNCTIONS: &[&str] = &["dict", "namespace", "now", "range", "uuid"];

const TESTS: &[&str] = &[
    "boolean",
    "defined",
    "divisibleby",
    "endingwith",
    "escaped",
    "even",
    "false",
    "filter",
    "float",
    "int",
    "integer",
    "iterable",
    "lower",
    "mapping",
    "matching",
    "none",
    "null",
    "number",
    "odd",
    "safe",
    "sameas",
    "sequence",
    "startingwith",
    "string",
    "test",
    "true",
    "undefined",
    "upper",
];

pub fn filters<'a>() -> impl Iterator<Item = &'a str> {
    HELPERS.iter().map(|helper| helper.name).chain(TEXT_FILTERS.iter().chain(OTHER_FILTERS).copied())
}

pub fn tests<'a>() -> impl Iterator<Item = &'a str> {
    TESTS.iter().chain(Comparison::NAMES.iter().flat_map(|(_, names)| *names)).copied()
}
