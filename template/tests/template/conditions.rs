//! `when` and `split`.

use pipe_template::Compiler;

use crate::support::*;

fn verdict(written: &str, body: &str) -> String {
    match Compiler::default().condition(&text(written), &site()).map(|condition| condition.holds(&scope(body))) {
        Ok(Ok(holds)) => holds.to_string(),
        Ok(Err(error)) => format!("fail: {error}"),
        Err(error) => format!("load: {}; {}", error.message, error.help.unwrap_or_default()),
    }
}

/// Checks each as it is, and again in a shape that must be interpreted.
#[track_caller]
fn check_all(expected: &str, conditions: &[&str]) {
    let shapes = conditions.iter().flat_map(|written| [written.to_string(), format!("({written}) if true else 0")]);
    table(&shapes.map(|written| (written, expected)).collect::<Vec<_>>(), |written| verdict(written, ORDER));
}

#[test]
fn a_missing_field_satisfies_only_not_equal_and_not_in() {
    check_all("true", &["JSON.x != 1", "JSON.x.y != none", "JSON.x not in [1, none]", "1 not in JSON.x", "not JSON.x"]);
    check_all(
        "true",
        &["JSON.x is undefined", "JSON.none is defined", "JSON.x | default(2) == 2", "JSON.x | lower != 'a'"],
    );
    check_all("false", &["JSON.x", "JSON.x == none", "JSON.x == JSON.x", "JSON.x < 5", "JSON.x <= 5", "5 > JSON.x"]);
    check_all("false", &["JSON.x >= JSON.y", "JSON.x in ['']", "JSON.x in 'abc'", "'a' in JSON.x", "JSON.x + 1 > 0"]);
    check_all(
        "false",
        &["JSON.x | length == 0", "JSON.x is matching('')", "JSON.x is startingwith('')", "JSON.x is none"],
    );
}

#[test]
fn types_do_not_mix() {
    check_all(
        "false",
        &["JSON.word > 1", "JSON.word < 1", "JSON.none < 1", "JSON.yes > 0", "JSON.yes == 1", "JSON.n == '3'"],
    );
    check_all("false", &["JSON.items > 1", "JSON.none <= none", "3 in '3'", "'a' in JSON.n", "1 < '2'"]);
    check_all("true", &["JSON.n == 3.0", "JSON.price > 1", "JSON.word < 'z'", "JSON.none == null", "JSON.n > -1"]);
    check_all("true", &["JSON.prices == [1.1, 2000]", "JSON.user == {'rate': 0.5, 'tags': ['a b', 'c']}"]);
    check_all(
        "true",
        &["'c' in JSON.user.tags", "'rate' in JSON.user", "'tea' in Raw", "Key == 'k1'", "'X-EVENT' in Headers"],
    );
    check_all("true", &["JSON.yes and (JSON.n == 1 or JSON.word in ('tea', 'milk'))", "JSON.id is matching('346$')"]);
}

#[test]
fn long_ids_compare_exactly() {
    check_all(
        "true",
        &["JSON.id == 228930314431312346", "JSON.id > 228930314431312345", "JSON.id < 228930314431312347"],
    );
    check_all("false", &["JSON.id == 228930314431312345", "JSON.id == 228930314431312346.0"]);
    assert_eq!(
        verdict("JSON == 18446744073709551615 and JSON != 18446744073709551614", "18446744073709551615"),
        "true"
    );
}

#[test]
fn constants_are_data() {
    check_all(
        "true",
        &["JSON.word == '«tea»'", "JSON.n == «3»", "JSON.word != '«' or true or '»'", "JSON.n in «[1, 3]»"],
    );
    check_all("false", &["JSON.word == '«x' or 'y»'", "«false»"]);
}

#[test]
fn a_body_that_is_not_json_fails_a_condition_that_reads_it() {
    for written in ["JSON.a == 1", "JSON.a | default(1) == 1", "Original.JSON is defined"] {
        let condition = Compiler::default().condition(&text(written), &site()).unwrap();
        let error = condition.holds(&scope("{\"a\": 1,}")).unwrap_err();
        assert!(error.unreadable && error.message.contains("not JSON: unexpected character at byte 9"), "{error}");
    }
    assert_eq!(verdict("Raw == 'ping'", "ping"), "true");
    assert_eq!(verdict("JSON.a == 1", ""), "false");
}

#[test]
fn slips_in_a_condition_get_advice() {
    let cases = [
        ("{{ JSON.a }}", "load: leave out"),
        (".JSON.a == 1", "load: leading dot"),
        ("JSON.a && JSON.b", "load: `and`"),
        ("JSON.a = 1", "load: `==`"),
        ("json.a == 1", "load: did you mean `JSON`"),
        ("", "load: expected expression"),
    ];
    table(&cases, |written| verdict(written, ORDER));
}

#[test]
fn split_gives_each_element_of_a_list() {
    let split =
        |written: &&str| match Compiler::default().expr(&text(written), &site()).unwrap().elements(&scope(ORDER)) {
            Ok(elements) => elements.map(|element| String::from_utf8(element.into()).unwrap() + ";").collect(),
            Err(error) => format!("fail: {error}"),
        };
    let cases = [
        ("JSON.prices", "1.10;2e3;"),
        ("JSON.user.tags", r#""a b";"c";"#),
        ("JSON.items | selectattr('sku', 'eq', 'x')", r#"{"sku":"x","cost":2.50};"#),
        ("JSON.nope | default([])", ""),
        ("JSON.word | split('e')", r#""t";"a";"#),
        ("JSON.user", "fail: expected a list, but found an object"),
        ("JSON.word", "fail: a string"),
        ("JSON.none", "fail: null"),
        ("JSON.nope", "fail: `JSON.nope` is missing"),
    ];
    table(&cases, split);
}
