//! `set`, `remove`, and an enrichment's `into` and `merge`.

use pipe_template::{Edit, Pointer, edit};

use crate::support::*;

fn edited(body: &str, make: fn(&Pointer, pipe_api::Bytes) -> Edit<'_>, pointer: &str, json: &'static str) -> String {
    match edit(&scope(body), &[make(&Pointer::parse(pointer).unwrap(), json.into())]) {
        Ok(bytes) => String::from_utf8(bytes.into()).unwrap(),
        Err(error) => format!("fail: {error}"),
    }
}

#[test]
fn set_makes_parents_and_keeps_order_and_digits() {
    let body = r#"{ "z": 1.10, "a": { "n": 1e400 }, "l": [ 1 ] }"#;
    let cases = [
        ((body, "/z"), r#"{"z":[0.0],"a":{"n":1e400},"l":[1]}"#),
        ((body, "/a/b/c"), r#"{"z":1.10,"a":{"n":1e400,"b":{"c":[0.0]}},"l":[1]}"#),
        ((body, "/l/-"), r#"{"z":1.10,"a":{"n":1e400},"l":[1,[0.0]]}"#),
        ((body, ""), "[0.0]"),
        (("", "/a/-"), r#"{"a":[[0.0]]}"#),
        ((r#"{"a":1,"b":2,"a":3}"#, "/a"), r#"{"a":[0.0],"b":2}"#),
        ((body, "/z/x"), "fail: cannot set `/z/x`: a number cannot hold `x`"),
        ((body, "/l/5"), "fail: a list of 1 has no place `5`"),
        (("text", "/a"), "fail: the body is not JSON"),
    ];
    table(&cases, |(body, pointer)| edited(body, |pointer, json| Edit::Set(pointer, json), pointer, " [ 0.0 ]\n"));
}

#[test]
fn merge_joins_objects_at_every_depth() {
    let cases = [
        (("", r#"{"a":{"y":2},"b":null}"#), r#"{"a":{"x":1,"y":2},"b":null}"#),
        (("/b", r#"{"y":2}"#), r#"{"a":{"x":1},"b":{"y":2}}"#),
        (("/a", "[]"), "fail: a list cannot be merged into an object"),
        (("/a", "text"), "fail: the value is not JSON"),
    ];
    table(&cases, |(pointer, json)| {
        edited(r#"{"a":{"x":1},"b":0}"#, |pointer, json| Edit::Merge(pointer, json), pointer, json)
    });
}

#[test]
fn remove_takes_every_copy_of_a_key_and_passes_over_what_is_not_there() {
    let cases = [("/a", r#"{"l":[1,2]}"#), ("/l/0", r#"{"a":2,"l":[2]}"#), ("/l/0/x/y", r#"{"a":2,"l":[1,2]}"#)];
    table(&cases, |pointer| edited(r#"{"a":1,"l":[1,2],"\u0061":2}"#, |pointer, _| Edit::Remove(pointer), pointer, ""));
}

/// Were any of these quadratic, it would not finish.
#[test]
fn long_lists_and_objects_are_indexed_once() {
    let count = 50_000;
    let fields: Vec<_> = (0..count).map(|at| format!("\"k{at}\":{at}")).collect();
    let keys: Vec<_> = (0..count).map(|at| format!("\"k{at}\"")).collect();
    let scope = scope(format!(r#"{{"map":{{{}}},"keys":[{}]}}"#, fields.join(","), keys.join(",")));
    let lookups = "{% for i in range(JSON.keys | length) if JSON.map[JSON.keys[i]] == JSON.map | length - 1 %}{{ i }}{% endfor %}";
    assert_eq!(outcome(lookups, &BODY, &scope), "49999");

    let split = pipe_template::Compiler::default().expr(&text("JSON.keys"), &site()).unwrap();
    let is_slice = |element: &pipe_api::Bytes| scope.body().as_ptr_range().contains(&element.as_ptr());
    assert_eq!(split.elements(&scope).unwrap().filter(is_slice).count(), count);
}
