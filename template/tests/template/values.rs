//! The variables, and how values print.

use pipe_api::Bytes;
use pipe_api::config::Place;
use pipe_template::{Content, Pointer, Scope};
use serde_json::json;

use crate::support::*;

#[test]
fn variables_describe_the_message() {
    check_order(&[
        ("{{ Headers['x-EVENT'] }} {{ Key }} {{ ID }} {{ Timestamp }}", "push k1 id-1 2023-11-14T22:13:20.250Z"),
        ("{{ Meta.input }} {{ Meta.params.team }} {{ Meta.tombstone }}", "hooks red false"),
        ("{{ Headers }}", r#"{"X-Event":"push"}"#),
        ("{{ JSON.items[1].sku }}{{ JSON.items.0.sku }}{{ JSON.items[-1]['sku'] }}{{ JSON.word[0] }}", "yxyt"),
        ("{{ JSON[JSON.none | default('word')] }}", "tea"),
    ]);
    check(
        &BODY,
        &scope("a=1+2&b=%C3%A9&a=3\n"),
        &[("{{ Form.a }} {{ Form.b }}", "1 2 é"), ("x{{ JSON }}", "fail: not JSON")],
    );
    check(&BODY, &scope(""), &[("{{ JSON }} {{ JSON.a | default(1) }} <{{ Raw }}>", "null 1 <>")]);
    check(&BODY, &scope("\u{feff} {\"a\":1,\"\\u0061\":2}\r\n"), &[("{{ JSON.a }} {{ JSON | length }}", "2 1")]);
}

#[test]
fn later_steps_see_the_original_the_enrichments_and_the_error() {
    let content = Content { body: r#"{"n":2}"#.into(), ..Content::default() };
    let scope = scope(r#"{"n":1}"#)
        .with_enrichment("user", r#"{ "rate": 1.50 }"#.into())
        .with_content(content)
        .with_enrichment("note", "plain text".into())
        .with_error(json!({ "message": "no \"route\"", "status": null }));
    check(
        &BODY,
        &scope,
        &[
            ("{{ JSON.n }} {{ Original.JSON.n }} {{ Key }} {{ Original.Key }} {{ ID }}", "2 1 null k1 id-1"),
            ("{{ Original['JS' ~ 'ON'].n }} {{ Original.Headers['x-event'] }} {{ Headers }}", "1 push {}"),
            ("{{ Enrich.user.rate }} {{ Enrich.note }} {{ Enrich.absent.x | default('-') }}", "1.50 plain text -"),
            ("{{ Enrich }}", r#"{"user":{"rate":1.50},"note":"plain text"}"#),
            ("{{ Enrich.absent }}", "fail: `Enrich.absent` is missing"),
            ("[{{ Error.message }}, {{ Error.status }}, {{ Original.Raw }}]", r#"["no \"route\"", null, {"n":1}]"#),
        ],
    );
}

#[test]
fn a_scope_that_keeps_the_body_keeps_its_index() {
    let first = scope(ORDER);
    let keeps = first.with_content(Content { body: first.body().clone(), ..Content::default() });
    let changes = first.with_content(Content { body: "{".into(), ..Content::default() });
    assert!(!keeps.known_json());
    assert!(first.clone().is_json());
    assert!(keeps.known_json() && !changes.is_json() && !scope("").is_json());
}

#[test]
fn values_print_as_json_spells_them() {
    check_order(&[
        ("{{ JSON.yes }} {{ JSON.none }} {{ JSON.user }}", r#"true null {"tags":["a b","c"],"rate":0.50}"#),
        ("{{ JSON.n > 2 }} {{ none }} {{ [1, 'a', false, {'k': null}] }}", r#"true null [1,"a",false,{"k":null}]"#),
        ("{{ JSON.yes ~ JSON.none ~ JSON.prices }} {{ JSON.none | string }}", "truenull[1.10,2e3] null"),
        (
            "{{ [true, none, 1.5] | join('/') }} {{ JSON.none | upper }} {{ JSON.yes | trim }}",
            "true/null/1.5 NULL true",
        ),
        ("{{ JSON.price * 2 }} {{ JSON.n + 1 }} {{ -JSON.n }} {{ JSON.id + 1 }}", "2.2 4 -3 228930314431312347"),
        ("{{ JSON.word[1:] }} {{ JSON.items[1:] | length }}", "ea 1"),
        ("{{ '%s %s %d' | format(JSON.yes, JSON.none, JSON.n) }} {{ 'a' | replace('a', none) }}", "true null 3 null"),
        ("{{ JSON.none is startingwith('N') }} {{ JSON.word is endingwith('a') }}", "false true"),
        ("{{ 1e308 * 10 }}", "fail: not a finite number"),
        ("line {{ JSON.n }}\n", "line 3\n"),
    ]);
}

#[test]
fn numbers_keep_their_digits() {
    check_order(&[
        ("{{ JSON.id }} {{ JSON.big }}", "228930314431312346 123456789012345678901234567890123456789012345"),
        ("{{ JSON.price | default(0) }} {{ JSON.price | tojson }} {{ JSON | pointer('/price') }}", "1.10 1.10 1.10"),
        (
            "{{ JSON.price if JSON.yes else 0 }} {{ JSON.price or 0 }} {{ {'p': [JSON.price]} }}",
            r#"1.10 1.10 {"p":[1.10]}"#,
        ),
        ("{% for p in JSON.prices %}{{ p }}={{ p + 1 }} {% endfor %}", "1.10=2.1 2e3=2001.0 "),
        ("{% for i in JSON.items | selectattr('cost', '<', 5) %}{{ i.cost }}{% endfor %}", "2.50"),
        ("{% for k, v in JSON.user | items %}{{ k }}={{ v }};{% endfor %}", r#"tags=["a b","c"];rate=0.50;"#),
        ("{{ JSON.prices[:1] }} {{ JSON.prices | reverse | list }}", "[1.10] [2e3,1.10]"),
        ("{{ dict(JSON.items[0], sku=JSON.price) }}", r#"{"sku":1.10,"cost":2.50}"#),
        ("{% set p = JSON.price %}{{ p }} {{ p > 1 }} {{ [p, 2] | max }}", "1.10 true 2"),
        ("{{ JSON.prices | first }} {{ JSON.prices | join(' ') }} {{ JSON.prices | sum }}", "1.10 1.10 2e3 2001.1"),
    ]);
}

#[test]
fn printing_a_missing_field_fails_and_names_it() {
    check_order(&[
        (
            "a\n{{ JSON.user.nope.x }}",
            "fail: the field `JSON.user.nope.x` is missing, in `{{ JSON.user.nope.x }}` on line 11",
        ),
        ("{{ JSON.nope | upper }}", "fail: `JSON.nope` is missing"),
        ("{{ 'a' ~ JSON.nope }}", "fail: `JSON.nope` is missing"),
        ("{{ JSON.n + JSON.nope }}", "fail: `JSON.nope` is missing"),
        ("{{ {'a': [JSON.nope]} | tojson }}", "fail: `JSON.nope` is missing"),
        ("{{ sha256(JSON.items[7]) }}", "fail: `JSON.items[7]` is missing"),
        ("{% for item in JSON.items %}{{ item.nope }}{% endfor %}", "fail: `item.nope` is missing"),
        ("{{ JSON.items | map(attribute='nope') | join }}", "fail: missing"),
        ("{{ Headers['x-nope'] }}", "fail: `Headers['x-nope']` is missing"),
        ("{{ JSON.nope | default('a') }}{{ JSON.none | default('b') }}{{ JSON.nope.x[0] | default('c') }}", "abc"),
        ("{{ JSON.none.x | d('a') }}{{ JSON.nope | upper | default('b') }}{{ false | default('c') }}", "abfalse"),
        ("{% for x in JSON.nope %}x{% else %}none{% endfor %}{{ 'a' if JSON.nope }}", "none"),
    ]);
}

#[test]
fn statements_work_as_in_minijinja() {
    check_order(&[
        ("{% if JSON.n < 2 %}a{% elif JSON.n < 4 %}b{% else %}c{% endif %}{# note #}", "b"),
        ("{% for i in range(9) if i is odd %}{% if i > 5 %}{% break %}{% endif %}{{ loop.index }}{% endfor %}", "123"),
        (
            "{% set ns = namespace(n=0) %}{% for i in JSON.items %}{% set ns.n = ns.n + i.cost %}{% endfor %}{{ ns.n }}",
            "12.5",
        ),
        ("{% with a = 1, b = 2 %}{{ a + b }}{% endwith %} {%- set a, b = 3, 4 %}{{ a }}{{ b }}", "334"),
        (
            "{% set s %}<{{ JSON.yes }}>{% endset %}{{ s }}{% filter upper %} {{ JSON.word }}{% endfilter %}",
            "<true> TEA",
        ),
        ("{% for i in 'abc' %}{{ loop.cycle(1, 2) }}{% endfor %}{{ 1 < JSON.n < 4 }}", "121true"),
    ]);
    assert_eq!(outcome("{% raw %}x {{ .Values.x }}{% endraw %}", &BODY, &scope("")), "x {{ .Values.x }}");
}

#[test]
fn a_lone_placeholder_is_the_value_itself() {
    let body = |written: &&str| {
        let rendered = template(written, &BODY).render(&scope(ORDER)).unwrap();
        format!("{} {}", String::from_utf8_lossy(&rendered.bytes), rendered.is_json)
    };
    let cases = [
        ("  {{ JSON.word }}\n", "tea false"),
        ("{{ JSON.price }}", "1.10 false"),
        (" {{ JSON.prices }} ", "[1.10,2e3] true"),
        ("{{ {'a': 1} }}", r#"{"a":1} true"#),
        ("{{ JSON.word | tojson }}", r#""tea" true"#),
        ("{% if JSON.yes %} {{ JSON.prices }} {% else %} {{ 1 }} {% endif %}", "[1.10,2e3] true"),
    ];
    table(&cases, body);

    let binary = scope([0xff, 0, b'\n']);
    for written in ["{{ Raw }}\n", " {{ Raw | base64encode | base64decode }} ", "{{ printf \"%s\" .Raw }}"] {
        assert_eq!(template(written, &BODY).render(&binary).unwrap().bytes, binary.body());
        assert_eq!(template(written, &Place::Value).render_key(&binary).unwrap().as_ref(), Some(binary.body()));
    }
    assert_eq!(template("<{{ Raw }}>", &BODY).render(&binary).unwrap().bytes, &b"<\xff\0\n>"[..]);
}

fn shown(bytes: Bytes) -> String {
    String::from_utf8(bytes.into()).unwrap()
}

#[test]
fn keys_are_text_and_set_values_are_json() {
    let key = |written: &&str| {
        template(written, &Place::Value).render_key(&scope(ORDER)).unwrap().map_or("none".into(), shown)
    };
    let keys = [
        ("{{ JSON.word }}", "tea"),
        ("{{ JSON.price }}", "1.10"),
        ("{{ JSON.none }}", "none"),
        ("k{{ JSON.none }}", "knull"),
    ];
    table(&keys, key);

    let value = |written: &&str| shown(template(written, &Place::Value).render_json(&scope(ORDER)).unwrap());
    let values = [
        (" {{ JSON.price }} ", "1.10"),
        ("{{ JSON.word }}", r#""tea""#),
        ("{{ JSON.none }}", "null"),
        ("{{ JSON.n }}{{ JSON.n }}", r#""33""#),
        ("7", r#""7""#),
        ("", r#""""#),
        ("hi {{ JSON.name }}", r#""hi A \"q\" \\ <b>\n""#),
        (r#"{"w": {{ JSON.word }}}"#, r#"{"w": "tea"}"#),
        ("[warn {{ JSON.word }}]", r#""[warn tea]""#),
        ("{{ JSON.prices | tojson }}", "[1.10,2e3]"),
    ];
    table(&values, value);
}

#[test]
fn match_sees_the_text_of_scalars() {
    let seen = |scope: &Scope, pointer: &str| {
        let text = scope.pointer_text(&Pointer::parse(pointer).unwrap());
        text.map_or_else(|error| format!("fail: {error}"), |text| text.unwrap_or("nothing".into()).into())
    };
    let cases = [
        ("/price", "1.10"),
        ("/yes", "true"),
        ("/name", "A \"q\" \\ <b>\n"),
        ("/user/tags/1", "c"),
        ("/user/tags/01", "nothing"),
        ("/user", "nothing"),
        ("/none", "nothing"),
        ("/word/x", "nothing"),
    ];
    table(&cases, |pointer| seen(&scope(ORDER), pointer));
    assert_eq!(seen(&scope(r#"{"a/b":{"~":1}}"#), "/a~1b/~0"), "1");
    assert!(seen(&scope("text"), "/a").contains("not JSON"));
    assert!(Pointer::parse("a").is_err() && Pointer::parse("/a~2").is_err() && Pointer::parse("/a~").is_err());
}

#[test]
fn a_template_tells_what_it_reads() {
    let template = template("{{ Original.JSON.id }}{% if Raw | length %}{{ Meta.input }}{% endif %}", &BODY);
    assert_eq!(["JSON", "Raw", "Original", "Meta"].map(|name| template.reads(name)), [false, true, true, true]);
}
