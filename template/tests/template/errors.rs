//! What is refused at load, what is bounded at run time, and what errors tell.

use pipe_template::{Compiler, Site};

use crate::support::*;

#[test]
fn a_load_error_points_at_its_line_and_text() {
    let cases = [
        ("a\n{{ JSNO.id }}", "2 JSNO: unknown variable `JSNO`; did you mean `JSON`?"),
        (
            "{% if true %}\n\n{{ Raw | base64encod }}{% endif %}",
            "3 base64encod: unknown filter `base64encod`; did you mean `base64encode`?",
        ),
        ("{{ uid() }}", "1 uid: unknown function `uid`; did you mean `uuid`?"),
        ("{{ Raw is matchin('a') }}", "1 matchin: unknown test `matchin`; did you mean `matching`?"),
        ("{{ Enrich.usr.a }}", "1 usr: unknown enrichment `usr`; did you mean `user`?"),
        ("{{ Error.mesage }}", "1 mesage: unknown field of `Error` `mesage`; did you mean `message`?"),
        ("a\n{{ JSON.a + }} b", "2 {{ JSON.a + }}: unexpected end of variable block; "),
        ("\n{{ .JSON.a }}\n{{ .Jsn.a }}", "3 Jsn: unknown variable `Jsn`; did you mean `JSON`?"),
        ("\n{{ if .JSON.a }}\n", "2 {{ if .JSON.a }}: this `if` has no `{{ end }}`; "),
        ("{{ range .JSON.a }}\n{{ eq . }}{{ end }}", "2 {{ eq . }}: wrong number of arguments to `eq`; "),
    ];
    table(&cases, |written| {
        let error = compile(written, &BODY).err().unwrap();
        format!("{} {}: {}; {}", error.line, error.snippet.unwrap(), error.message, error.help.unwrap_or_default())
    });
}

#[test]
fn what_cannot_work_is_refused_at_load() {
    check_order(&[
        ("{% for x in [] %}{% endfor %}{{ x }}", "load: unknown variable `x`"),
        ("{{ Original.Enrich }}", "load: `Enrich`"),
        ("{{ JSON.word.upper() }}", "load: write `x | upper`"),
        ("{{ JSON.a | map('uper') }}", "load: did you mean `upper`"),
        ("{{ JSON.a | selectattr('a', 'equals', 1) }}", "load: unknown test"),
        ("{{ Raw is matching('(') }}", "load: unclosed group"),
        ("{{ JSON | pointer('a') }}", "load: starts with `/`"),
        ("{{ Timestamp | date('%!') }}", "load: bad argument to `date`"),
        ("{{ Raw | hmac_sha256 }}", "load: wrong number of arguments"),
        ("{% for a in [1] %}{% with b = 1 %}{% continue %}{% endwith %}{% endfor %}", "load: right inside a loop"),
        ("{% for a in [] %}{% else %}{% break %}{% endfor %}", "load: inside a loop"),
        ("{% include 'x' %}", "load: not supported"),
        ("{% macro m() %}{% endmacro %}", "load: not supported"),
        ("{% set JSON = 1 %}", "load: cannot be assigned"),
        ("{{ JSON.a", "load: end of"),
    ]);
    let outside_on_fail = Compiler::default().template(&text("{{ Error.message }}"), &BODY, &Site::default());
    assert!(outside_on_fail.err().unwrap().message.contains("on_fail"));
}

#[test]
fn errors_never_quote_a_constant() {
    let cases = [
        "«s3cret»{{ JSON['«s3cret»'] }}",
        "{{ JSON.«s3cret» }}",
        "{{ Raw is matching('(«s3cret»') }}",
        "{{ Raw is matching('(' ~ '«s3cret»') }}",
        "{{ '«s3cret»' | int + JSON.nope }}",
        "{{ '«s3cret»' | float + JSON.nope }}",
        "{{ [1] | map('«s3cret»') | list }}",
        "{{ JSON | pointer('/«s3cret»') }}",
        "{{ Enrich['«s3cret»'] }}",
        "{{ 1 «s3cret» }}",
        "{{ index .JSON \"«s3cret»\" }}",
        "{\"a\": «s3cret»}",
    ];
    for written in cases {
        let outcome = outcome(written, &BODY, &scope(ORDER));
        let is_error = outcome.starts_with("load: ") || outcome.starts_with("fail: ");
        assert!(is_error && !outcome.contains("s3cret"), "{written}: {outcome}");
    }
}

#[test]
fn a_template_that_runs_away_is_stopped() {
    check_order(&[
        ("{% for i in range(10**9) %}x{% endfor %}", "fail: too many"),
        ("{{ 'x' * JSON.id }}", "fail: "),
        ("{{ [1] * 10**8 }}", "fail: too much work"),
        ("{{ 'x' * 10**9 }}", "fail: "),
        ("{% set n = namespace() %}{% set n.me = n %}{{ n }}", "fail: nested deeper"),
    ]);
    let nested = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}";
    assert!(outcome(nested, &BODY, &scope("")).contains("too much work"));
}

#[test]
fn json_has_at_most_128_levels() {
    let nested = |depth: usize| scope("[".repeat(depth) + &"]".repeat(depth));
    let template = template("{{ JSON | length }}", &BODY);
    assert_eq!(template.render_text(&nested(128)).unwrap(), "1");
    for depth in [129, 100_000] {
        let error = template.render(&nested(depth)).unwrap_err();
        assert!(error.unreadable && error.message.contains("deeper than 128"), "{error}");
    }
    assert!(!crate::support::template("{{ JSON.nope }}", &BODY).render(&nested(1)).unwrap_err().unreadable);
}
