//! HCL's operators and conversions. No error quotes a value, which may be a secret.

use hcl_edit::expr::{BinaryOperator, UnaryOperator};
use pipe_api::config::{Node, Part, Text, Value};

pub fn to_text(value: &Value) -> Result<Text, String> {
    match value {
        Value::Text(text) => Ok(text.clone()),
        Value::Number(number) => Ok(Text::source(number.to_string())),
        Value::Bool(flag) => Ok(Text::source(flag.to_string())),
        _ => Err("expected a string, number or boolean; `jsonencode` or `join` makes text of a list or map".into()),
    }
}

pub fn to_bool(value: &Value) -> Result<bool, String> {
    let flag = to_text(value).ok().and_then(|text| text.expose().parse().ok());
    flag.or(value.is_unknown().then_some(false)).ok_or_else(|| "expected `true` or `false`".into())
}

pub fn to_number(value: &Value) -> Result<f64, String> {
    let number = to_text(value).ok().and_then(|text| text.expose().trim().parse().ok());
    number.or(value.is_unknown().then_some(1.0)).ok_or_else(|| "expected a number".into())
}

pub fn number(text: &str) -> Result<Value, String> {
    text.parse().map(Value::Number).map_err(|_| "the result is not a finite number".into())
}

pub fn member<'a>(collection: &'a Value, key: &str) -> Option<&'a Node> {
    match collection {
        Value::List(nodes) => nodes.get(key.parse::<usize>().ok()?),
        Value::Map(entries) => entries.iter().rev().find(|entry| entry.name.value == key).map(|entry| &entry.node),
        _ => None,
    }
}

pub fn equal(left: &Value, right: &Value) -> bool {
    match (left, right) {
        (Value::Null, Value::Null) => true,
        (Value::Bool(left), Value::Bool(right)) => left == right,
        (Value::Number(left), Value::Number(right)) => left == right,
        (Value::Text(left), Value::Text(right)) => left.expose() == right.expose(),
        (Value::List(left), Value::List(right)) => {
            left.len() == right.len() && left.iter().zip(right).all(|(left, right)| equal(&left.value, &right.value))
        }
        (Value::Map(entries), Value::Map(others)) => {
            let is_shared = |name, value| member(right, name).is_some_and(|other| equal(value, &other.value));
            entries.len() == others.len() && entries.iter().all(|entry| is_shared(&entry.name.value, &entry.node.value))
        }
        _ => false,
    }
}

pub fn unary(operator: UnaryOperator, value: &Value) -> Result<Value, String> {
    match operator {
        UnaryOperator::Neg => number(&(0.0 - to_number(value)?).to_string()),
        UnaryOperator::Not => Ok(Value::Bool(!to_bool(value)?)),
    }
}

pub fn binary(left: &Value, operator: BinaryOperator, right: &Value) -> Result<Value, String> {
    let compute = |compute: fn(f64, f64) -> f64| number(&compute(to_number(left)?, to_number(right)?).to_string());
    let compare = |compare: fn(&f64, &f64) -> bool| Ok(Value::Bool(compare(&to_number(left)?, &to_number(right)?)));
    match operator {
        BinaryOperator::Eq => Ok(Value::Bool(equal(left, right))),
        BinaryOperator::NotEq => Ok(Value::Bool(!equal(left, right))),
        BinaryOperator::And => Ok(Value::Bool(to_bool(left)? && to_bool(right)?)),
        BinaryOperator::Or => Ok(Value::Bool(to_bool(left)? || to_bool(right)?)),
        BinaryOperator::Less => compare(f64::lt),
        BinaryOperator::LessEq => compare(f64::le),
        BinaryOperator::Greater => compare(f64::gt),
        BinaryOperator::GreaterEq => compare(f64::ge),
        BinaryOperator::Plus => compute(|left, right| left + right),
        BinaryOperator::Minus => compute(|left, right| left - right),
        BinaryOperator::Mul => compute(|left, right| left * right),
        BinaryOperator::Div => compute(|left, right| left / right),
        BinaryOperator::Mod => compute(|left, right| left % right),
    }
}

pub fn has_constant(text: &Text) -> bool {
    text.parts.iter().any(|part| matches!(part, Part::Constant(_)))
}

pub fn joined(open: &str, items: impl IntoIterator<Item = Text>, separator: &Text, close: &str) -> Text {
    let mut text = Text::source(open);
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            text.append(separator.clone());
        }
        text.append(item);
    }
    text.append(Text::source(close));
    text
}
