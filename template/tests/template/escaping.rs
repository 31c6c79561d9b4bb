//! Data stays data, wherever it goes.

use pipe_api::config::{Place, Text};
use pipe_template::Compiler;
use serde_json::json;

use crate::support::*;

#[test]
fn json_is_recognised_by_its_literal_text() {
    let is_json = |written: &&str| template(written, &BODY).render(&scope(ORDER)).unwrap().is_json.to_string();
    let cases = [
        ("\n      {\"a\": \"{{ .JSON.word }}\"}\n    ", "true"),
        ("[{{ JSON.n }}]", "true"),
        ("{# why #}{% set a = 1 %}{\"a\": \"}\"}", "true"),
        (r#"{% if JSON.yes %}{"a": "{{ JSON.name }}"}{% else %}{"b": 2}{% endif %}"#, "true"),
        ("[{{ JSON.n }}] [{{ JSON.n }}]", "false"),
        ("[{{ JSON.n }}] done", "false"),
        ("\"{{ JSON.word }}\"", "false"),
    ];
    table(&cases, is_json);
    check(&typed("text/plain"), &scope(ORDER), &[("[{{ JSON.word }}]", "[tea]")]);
    check(
        &typed("application/cloudevents+JSON; charset=utf-8"),
        &scope(ORDER),
        &[
            ("\"<{{ JSON.word }}>\"", r#""<tea>""#),
            ("{{ JSON.word }}", r#""tea""#),
            ("{{ Raw }}", ORDER),
            ("x", "load: valid JSON"),
        ],
    );
}

#[test]
fn json_values_are_escaped_for_their_side_of_the_quotes() {
    check_order(&[
        (r#"{"a": "{{ JSON.name }}", "b": {{ JSON.name }}}"#, r#"{"a": "A \"q\" \\ <b>\n", "b": "A \"q\" \\ <b>\n"}"#),
        (r#"["\"{{ JSON.user.tags }}\\", {{ JSON.user.tags }}]"#, r#"["\"[\"a b\",\"c\"]\\", ["a b","c"]]"#),
        (r#"[{{ JSON.word | tojson }}, "{{ tojson(JSON.word) }}"]"#, r#"["tea", "\"tea\""]"#),
        (r#"[{{ tojson .JSON.prices }}, {{ tojson(.JSON.n) }}]"#, "[[1.10,2e3], 3]"),
        (r#"{% set j = JSON.prices | tojson %}[{{ j }}, {{ j | length }}]"#, "[[1.10,2e3], 10]"),
        (r#"[{{ JSON.name | safe }}]"#, r#"["A \"q\" \\ <b>\n"]"#),
        (r#"{ {{ JSON.word }}: -{{ JSON.n }}, "{{ JSON.n }}": 1}"#, r#"{ "tea": -3, "3": 1}"#),
        (r#"[{% for i in JSON.items %}{{ i.sku }}{{ "," if not loop.last }}{% endfor %}]"#, r#"["x","y"]"#),
        (r#"["{% filter upper %}{{ JSON.user.tags }}{% endfilter %}"]"#, r#"["[\"A B\",\"C\"]"]"#),
    ]);
}

#[test]
fn the_result_is_valid_json_or_nothing() {
    check_order(&[
        ("[{% for i in JSON.items %}{{ i.sku }},{% endfor %}]", "fail: not valid JSON"),
        ("{ {{ JSON.n }}: 1 }", "fail: not valid JSON"),
        ("{\n\"a\": {{ JSON.n }},\n}", "load: unexpected character on its line 3"),
        (r#"["\{{ JSON.word }}"]"#, "load: backslash"),
        (r#"[{% if JSON.yes %}"{% endif %}{{ JSON.word }}{% if JSON.yes %}"{% endif %}]"#, "load: JSON string"),
        (r#"[{% for i in 'a' %}"{% continue %}"{% endfor %}]"#, "load: JSON string"),
    ]);
}

#[test]
fn raw_is_embedded_when_it_is_json_and_quoted_when_not() {
    for written in ["[{{ Raw }}]", "[{{ .Raw }}]", r#"[{{ printf "%s" .Raw }}]"#, r#"[{{ .Raw | printf "%s" }}]"#] {
        check(&BODY, &scope("\u{feff}{ \"a\": 1.0 }\n"), &[(written, r#"[{"a":1.0}]"#)]);
        check(&BODY, &scope("1, \"2\""), &[(written, r#"["1, \"2\""]"#)]);
        check(&BODY, &scope(""), &[(written, r#"[""]"#)]);
        check(&BODY, &scope([0xff]), &[(written, "fail: not UTF-8")]);
    }
    check(
        &BODY,
        &scope("[1]"),
        &[(r#"["{{ Raw }}", {{ Raw | tojson }}, {{ Raw | string }}]"#, r#"["[1]", "[1]", "[1]"]"#)],
    );
}

#[test]
fn markup_and_forms_escape_their_way() {
    let scope = scope(r#"{"v": "<a b='c'>&\"é", "bell": "\u0007", "o": {"a b": [1, "&"], "z": null}}"#);
    let escaped = "<p>&lt;a b=&#39;c&#39;&gt;&amp;&quot;é</p>";
    for markup in ["text/html; charset=utf-8", "application/soap+xml", "text/xml"] {
        let cases =
            [("<p>{{ JSON.v }}</p>", escaped), ("{{ '<' }}", "&lt;"), ("{{ '<' | e }}{{ '<i>' | safe }}", "&lt;<i>")];
        check(&typed(markup), &scope, &cases);
    }
    check(&typed("text/xml"), &scope, &[("<a>{{ JSON.bell }}</a>", "fail: control character")]);
    check(&typed("text/xml"), &crate::support::scope("<a/>"), &[("{{ Raw }}", "<a/>")]);
    let forms = [
        ("v={{ JSON.v }}&w={{ '&' | urlencode }}", "v=%3Ca+b%3D%27c%27%3E%26%22%C3%A9&w=%26"),
        ("{{ JSON.o }}", "a%20b=1&a%20b=%26"),
    ];
    check(&typed("application/x-www-form-urlencoded"), &scope, &forms);
}

fn check_values(written: &str, place: &Place, cases: &[(&str, &str)]) {
    for (value, expected) in cases {
        check(place, &scope(json!({ "v": value }).to_string()), &[(written, expected)]);
    }
}

#[test]
fn url_values_are_percent_encoded() {
    let cases = [
        ("a/b?c#d é%", "http://h/a%2Fb%3Fc%23d%20%C3%A9%25/x"),
        ("a.b", "http://h/a.b/x"),
        ("..", "fail: segment"),
        (".", "fail: segment"),
        ("", "fail: segment"),
    ];
    check_values("http://h/{{ JSON.v }}/x", &url(&[]), &cases);
    check_values(
        "http://h/x{{ JSON.v }}?q={{ JSON.v }}\n",
        &url(&[]),
        &[("", "http://h/x?q="), ("&", "http://h/x%26?q=%26")],
    );
    check_values("/x?q={{ JSON.v | urlencode }}", &url(&[]), &[("a b", "/x?q=a%20b")]);
    check_values("«http://h/a b/»{{ JSON.v }}", &url(&[]), &[("/", "http://h/a b/%2F")]);
}

#[test]
fn a_value_sets_the_host_only_to_an_allowed_one() {
    let could_set_host = [
        "{{ JSON.v }}",
        "http://{{ JSON.v }}/x",
        "http://h{{ JSON.v }}",
        "http://h:{{ JSON.v }}/",
        "http:/{{ JSON.v }}",
        "http://{{ JSON.v }}@h/",
        "«http://h»{{ JSON.v }}",
        "http://h{% if JSON.v %}/{% endif %}{{ JSON.v }}",
    ];
    check(&url(&[]), &scope(ORDER), &could_set_host.map(|written| (written, "load: allow_hosts")));
    check_values(
        "{% if JSON.v %}http://a{% else %}http://b{% endif %}/{{ JSON.v }}",
        &url(&[]),
        &[("1", "http://a/1")],
    );

    let allowed = url(&["a.test", "*.B.test", "c.test:81"]);
    let hosts = [
        ("a.test", "http://a.test/x"),
        ("x.b.test", "http://x.b.test/x"),
        ("c.test:81", "http://c.test:81/x"),
        ("c.test", "fail: allow_hosts"),
        ("xb.test", "fail: allow_hosts"),
        ("other.test/a.test", "fail: URL"),
    ];
    check_values("http://{{ JSON.v }}/x", &allowed, &hosts);
    let urls = [
        ("https://a.test/p?q=1", "https://a.test/p?q=1"),
        ("http://a.test@other.test/", "fail: allow_hosts"),
        ("ftp://a.test/", "fail: HTTP URL"),
    ];
    check_values("{{ JSON.v }}", &allowed, &urls);
}

#[test]
fn a_value_is_one_segment_of_a_path_subject_or_topic() {
    for place in [Place::Path, Place::Subject, Place::Topic] {
        let refused = ["", ".", "..", "*", ">", "$SYS", "a\nb"].map(|value| (value, "fail: one plain segment"));
        check_values("x-{{ JSON.v }}", &place, &refused);
        check_values("«a.b/»{{ JSON.v }}", &place, &[("é-1_$", "a.b/é-1_$")]);
    }
    check_values(
        "{{ JSON.v }}",
        &Place::Path,
        &[("a b.txt", "a b.txt"), ("a/b", "fail: '/'"), ("a\\b", "fail: segment")],
    );
    check_values("{{ JSON.v }}", &Place::Subject, &[("a.b", "fail: '.'"), ("a b", "fail: ' '")]);
    check_values("{{ JSON.v }}", &Place::Topic, &[("a.b", "a.b"), ("a/b", "fail: '/'")]);
    check_values(
        "v {{ JSON.v }}",
        &Place::Header,
        &[("a/b \"", "v a/b \""), ("a\nb", "fail: line break"), ("\r", "fail: line break")],
    );
}

#[test]
fn a_header_has_no_line_break_in_its_literal_text_either() {
    check(&Place::Header, &scope(ORDER), &[("a\n{{ JSON.n }}", "fail: line break"), ("{{ JSON.n }}\r\n", "3")]);
}

#[test]
fn a_json_result_cannot_start_with_a_byte_order_mark() {
    let cases =
        [("{# #}\u{feff}[]", "load: valid JSON"), ("{% if true %}\u{feff}{% endif %}[]", "fail: not valid JSON")];
    check(&typed("application/json"), &scope(ORDER), &cases);
}

#[test]
fn constants_are_never_source() {
    check_order(&[
        ("«{{ JSON.id }}{% x»{{ JSON.n }}", "{{ JSON.id }}{% x3"),
        ("[\"«a\"\\\n»\", «12», {{ JSON.n }}]", r#"["a\"\\\n", 12, 3]"#),
        ("{{ '<«' }}\"»>' }} {{ «2» + JSON.n }} {{ JSON.«word» }}", "<' }}\"> 5 tea"),
        ("{{ printf \"%s\" \"«\" }}»\" }} {{ .JSON.n }}", "\" }} 3"),
        ("{{ «JSON.id» }}", "load: put quotes"),
    ]);
}

#[test]
fn checks_that_need_an_unset_variable_are_skipped() {
    let compiles = |written: &str, place: &Place| {
        Compiler::default().template(&Text { stands_in: true, ..text(written) }, place, &site()).is_ok()
    };
    assert!(compiles("«unset»{{ JSON.id }}", &url(&[])));
    assert!(compiles("{\"a\": «unset», \"b\": {{ «unset» }}}", &BODY));
    assert!(compiles("{{ JSON | pointer('«unset»') }}", &BODY));
}
