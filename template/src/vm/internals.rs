//! What rewritten code calls in place of MiniJinja's own lookups and operators.

use minijinja::value::{Rest, ValueKind, ValueOrKwargs};
use minijinja::{Environment, State, Value};
use smallvec::SmallVec;

use super::Outcome;
use crate::value::{self, Comparison, Datum, Form, is_missing};

pub fn register(environment: &mut Environment<'static>) {
    environment
        .add_filter("__variable", |value: Value, name: &str, is_exact: bool| named(form(is_exact).apply(value), name));
    environment.add_filter("__item", |parent: &Value, key: &Value, name: &str, is_exact: bool| -> Outcome {
        Ok(named(value::item(parent, key, form(is_exact))?, name))
    });
    environment.add_filter("__each", value::elements);
    environment.add_filter("__paid", |state: &State, value: Value| pay_for_elements(state, &value).map(|()| value));
    environment.add_filter("__decoded", |value: &Value| value.as_bytes().map_or(value.clone(), value::text_or_bytes));
    environment.add_filter("__members", members);
    environment.add_filter("__formattable", formattable);
    environment.add_filter("__concat", concat);
    environment.add_filter("__apply", apply);
    environment.add_filter("__test", test);
    environment.add_filter("__hold", hold);
    environment.add_function("__held", |state: &State, position: usize| {
        state.get_extension::<Held>().map(|held| held.0[position].clone()).unwrap_or_default()
    });
    for (comparison, names) in Comparison::NAMES {
        let holds = move |state: &State, left: &Value, right: &Value| -> Outcome<bool> {
            if comparison == Comparison::In {
                pay_for_elements(state, right)?;
            }
            Ok(comparison.holds(left, right))
        };
        environment.add_filter(format!("__{}", comparison.name()), holds);
        names.iter().for_each(|name| environment.add_test(*name, holds));
    }
    environment.add_test("defined", |value: &Value| !is_missing(value));
    environment.add_test("undefined", is_missing);
    environment.add_test("null", Value::is_none);
    environment.add_test("startingwith", |value: &Value, start: &str| {
        value.as_str().is_some_and(|text| text.starts_with(start))
    });
    environment
        .add_test("endingwith", |value: &Value, end: &str| value.as_str().is_some_and(|text| text.ends_with(end)));
}

fn form(is_exact: bool) -> Form {
    if is_exact { Form::Exact } else { Form::Plain }
}

/// MiniJinja charges nothing for a repeated list, which is lazy, nor for our own walks over a list.
fn pay_for_elements(state: &State, value: &Value) -> Outcome<()> {
    match value.kind() {
        ValueKind::Seq | ValueKind::Iterable => state.consume_fuel(value.len().unwrap_or(0) as u64),
        _ => Ok(()),
    }
}

fn named(value: Value, name: &str) -> Value {
    if value.is_undefined() { value::missing(name) } else { value }
}

fn first_missing<'a>(values: impl IntoIterator<Item = &'a Value>) -> Option<Value> {
    values.into_iter().find(|value| is_missing(value)).cloned()
}

/// An object or list that MiniJinja can rearrange while its numbers keep their digits.
fn members(value: &Value) -> Outcome {
    Ok(match Datum::of(value) {
        Datum::Json(node) if node.is_container() => match value::fields(value) {
            Some(fields) => Value::from_pairs(fields),
            None => value::elements(value).try_iter()?.collect(),
        },
        _ => Form::Plain.apply(value.clone()),
    })
}

/// Spells an operand of `format` as JSON does, unless it may be needed as a number.
fn formattable(value: &Value) -> Outcome {
    Ok(if value.is_number() || is_missing(value) { value.clone() } else { Datum::of(value).text()?.into() })
}

fn concat(left: &Value, right: &Value) -> Outcome {
    match first_missing([left, right]) {
        Some(missing) => Ok(missing),
        None => Ok([Datum::of(left).text()?, Datum::of(right).text()?].concat().into()),
    }
}

fn operands(subject: Value, arguments: Rest<ValueOrKwargs>) -> SmallVec<[Value; 4]> {
    std::iter::once(subject).chain(arguments.0.into_iter().map(Value::from)).collect()
}

fn apply(state: &mut State, subject: Value, filter: &str, arguments: Rest<ValueOrKwargs>) -> Outcome {
    let operands = operands(subject, arguments);
    first_missing(&operands).map_or_else(|| state.apply_filter(filter, &operands), Ok)
}

fn test(state: &mut State, subject: Value, test: &str, arguments: Rest<ValueOrKwargs>) -> Outcome<bool> {
    let operands = operands(subject, arguments);
    Ok(first_missing(&operands).is_none() && state.perform_test(test, &operands)?)
}

/// An operator's operands, kept so that they are evaluated only once. A missing one comes first.
#[derive(Default)]
struct Held([Value; 2]);

fn hold(state: &mut State, operands: &[Value]) -> bool {
    let missing = first_missing(operands);
    let is_complete = missing.is_none();
    let held = &mut state.get_or_insert_extension_with(Held::default).0;
    held.iter_mut().zip(missing.iter().chain(operands)).for_each(|(slot, operand)| *slot = operand.clone());
    is_complete
}
