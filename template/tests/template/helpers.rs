use pipe_template::Compiler;
use serde_json::json;

use crate::support::*;

#[test]
fn each_helper_is_a_function_and_a_filter() {
    let cases = [
        ("base64encode", "'hi?>'", "", "aGk/Pg=="),
        ("base64decode", "'aGk/Pg=='", "", "hi?>"),
        ("base64decode", "'aGk_Pg'", "", "hi?>"),
        ("base64decode", "'a'", "", "fail: not base64"),
        ("tojson", "{'a': '<', 'b': [1]}", "", r#"{"a":"<","b":[1]}"#),
        ("tojson", "{'a': [], 'b': [1]}", "indent=1", "{\n \"a\": [],\n \"b\": [\n  1\n ]\n}"),
        ("fromjson", "'[1.0, {}]'", "", "[1.0,{}]"),
        ("fromjson", "'[1'", "", "fail: not JSON"),
        ("pointer", "JSON", "'/items/0/cost'", "2.50"),
        ("pointer", "JSON", "'/items/9'", "fail: `/items/9` is missing"),
        ("sha256", "'abc'", "", "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"),
        ("sha256", "'abc'", "'base64'", "ungWv48Bz+pBQUDeXa4iI7ADYaOWF3qctBD/YfIAFa0="),
        (
            "hmac_sha256",
            "'what do ya want for nothing?'",
            "'Jefe'",
            "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843",
        ),
        ("urlencode", "'a b/é'", "", "a%20b%2F%C3%A9"),
        ("urlencode", "{'a': 1, 'b': '&'}", "", "a=1&b=%26"),
        ("urldecode", "'a+b%2F%C3%A9'", "", "a b/é"),
        ("regex_replace", "'a1b22'", r"'\\d+', '#'", "a#b#"),
        (
            "regex_captures",
            "'GET /x'",
            r"'(?P<verb>\\w+) (?P<path>\\S+)(?P<rest> .*)?'",
            r#"{"verb":"GET","path":"/x","rest":null}"#,
        ),
        ("regex_captures", "'x'", "'(?P<y>y)'", "null"),
        ("date", "JSON.at", "'%d %b %Y %H:%M'", "02 Jan 2027 10:00"),
        ("date", "1700000000250", "", "2023-11-14T22:13:20.250Z"),
        ("date", "1700000000.25", "", "2023-11-14T22:13:20.250Z"),
        ("date", "'2027-07-01T10:00:00Z'", "'%H:%M %z', 'Asia/Tokyo'", "19:00 +0900"),
        ("date", "JSON.word", "", "fail: RFC 3339"),
        ("unix", "Timestamp", "'ms'", "1700000000250"),
    ];
    for (name, subject, arguments, expected) in cases {
        let (function, filter) =
            (format!("{{{{ {name}({subject}, {arguments}) }}}}"), format!("{{{{ {subject} | {name}({arguments}) }}}}"));
        check_order(&[(&function, expected), (&filter, expected)]);
    }
}

#[test]
fn helpers_combine_with_the_built_ins() {
    check_order(&[
        (
            r"{{ uuid() is matching('^[0-9a-f-]{36}\\z') }} {{ uuid() != uuid() }} {{ now() > Timestamp }}",
            "true true true",
        ),
        ("{{ JSON.user.tags | select('matching', ' ') | map('tojson') | map('length') | list }}", "[5]"),
        ("{{ fromjson('{\"a\": 1.50}').a }} {{ '2' | fromjson + 1 }} {{ JSON | pointer('/n') * 2 }}", "1.50 3 6"),
        ("{{ JSON.items | sort(attribute='cost', reverse=true) | map(attribute='sku') | join }}", "yx"),
        ("{{ JSON.user | dictsort | first | first }} {{ JSON.user.tags | reverse | first }}", "rate c"),
        (
            "{{ '%05.1f %s' | format(JSON.price, JSON.word) }} {{ JSON.price | round }} {{ '7' | int }}",
            "001.1 tea 1.0 7",
        ),
    ]);
    assert_eq!(outcome("{{ 'ab' | regex_replace('(a)(?P<x>b)', '${x}$1') }}", &BODY, &scope("")), "ba");
    check(&BODY, &scope("12"), &[("{{ Raw | int + 1 }} {{ Raw | float }}", "13 12.0")]);
    check(&BODY, &scope(" Té\nb "), &[("{{ Raw | trim | upper | lines }} {{ Raw | length }}", r#"["TÉ","B"] 7"#)]);
}

#[test]
fn an_embedder_adds_functions() {
    let mut compiler = Compiler::default();
    compiler.add_function("wrap", |arguments| Ok(json!({ "got": arguments })));
    compiler.add_function("refuse", |_| Err("no".into()));
    let cases = [
        ("{{ wrap(JSON.user.tags, 1) }}", r#"{"got":[["a b","c"],1]}"#),
        ("{{ (JSON.id | wrap).got[0] }}", "228930314431312346"),
        ("{{ wrap() }} {{ wrap().got }}", r#"{"got":[]} []"#),
        ("{{ .JSON.n | wrap 1 }}", r#"{"got":[3,1]}"#),
        ("{{ refuse(1) }}", "fail: `refuse` failed: no"),
    ];
    table(&cases, |written| {
        let template = compiler.template(&text(written), &BODY, &site()).unwrap();
        template.render_text(&scope(ORDER)).unwrap_or_else(|error| format!("fail: {error}"))
    });
}
