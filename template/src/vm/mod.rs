//! Running on MiniJinja whatever is more than literals and bare paths.

pub mod catalog;
mod go;
mod helpers;
mod internals;
mod patterns;
mod program;
mod time;

use std::sync::LazyLock;

use minijinja::value::{Rest, ValueOrKwargs};
use minijinja::{Environment, State, Value};

pub use self::go::check_printf;
pub use self::patterns::pattern;
pub use self::program::{Operand, Program};
pub use self::time::{check_date_format, parse_time, rfc3339};
use crate::value::Form;

type Outcome<T = Value> = Result<T, minijinja::Error>;

/// MiniJinja's built-ins, with pipe's helpers added or put in their place.
pub fn environment() -> Environment<'static> {
    static ENVIRONMENT: LazyLock<Environment<'static>> = LazyLock::new(|| {
        let mut environment = Environment::new();
        environment.set_debug(false);
        environment.set_fuel(Some(program::FULL_TANK));
        for register in [internals::register, helpers::register, patterns::register, time::register, go::register] {
            register(&mut environment);
        }
        for name in catalog::EXACT_FILTERS.iter().filter(|name| !matches!(**name, "first" | "last" | "items")) {
            let exact = format!("__exact_{name}");
            environment.add_filter(*name, move |state: &mut State, arguments: Rest<ValueOrKwargs>| -> Outcome {
                let arguments: Vec<_> = arguments.0.into_iter().map(Value::from).collect();
                Ok(Form::Plain.apply(state.apply_filter(&exact, &arguments)?))
            });
        }
        environment
    });
    ENVIRONMENT.clone()
}

fn failure(reason: impl std::fmt::Display) -> minijinja::Error {
    crate::RenderError::new(reason).into()
}
