//! The Go pipe's spelling.

use std::process::{Command, Stdio};

use serde_json::json;

use crate::support::*;

const PETS: &str = r#"{"Pets": [{"name": "fido", "age": 3}, {"name": "rex", "age": 11}], "Image": "aGk=", "s": "té \"x\"",
    "map": {"b": 2, "a": 1, "c-d": true}, "n": 2.5, "zero": 0, "empty": [], "none": null, "no": false, "in": {"if": 1}}"#;

/// Templates, with what both pipe and Go make of them.
const AS_IN_GO: &[(&str, &str)] = &[
    ("{{.JSON.s}} {{ $.JSON.n }} {{ .JSON.no }} {{ .JSON.in.if }}", "té \"x\" 2.5 false 1"),
    (r#"{{ (index .JSON.Pets 1).name }} {{ index .JSON "map" "c-d" }} {{ index .JSON.Pets 0 "age" }}"#, "rex true 3"),
    ("{{ len .JSON.Pets }} {{ .JSON.map | len }} {{ len .JSON.s }} {{ len `a\"}}` }}", "2 3 7 4"),
    ("a \n{{- .JSON.n -}}\n b {{/* {{ note }} */}} c {{- /* gone */ -}} d {{-3}} {{ .5 }}", "a2.5b  cd -3 0.5"),
    ("{{ if .JSON.zero }}a{{ else if .JSON.empty }}b{{ else if .JSON.s }}c{{ else }}d{{ end }}", "c"),
    ("{{ if .JSON.nope }}a{{ end }}{{ if .JSON.none }}b{{ end }}{{ if not .JSON.no }}c{{ end }}", "c"),
    ("{{ range .JSON.Pets }}{{ .name }}:{{ $.JSON.n }} {{ end }}", "fido:2.5 rex:2.5 "),
    ("{{ range $i, $pet := .JSON.Pets }}{{ if $i }}, {{ end }}{{ $i }}={{ $pet.name }}{{ end }}", "0=fido, 1=rex"),
    (
        "{{ range $k, $v := .JSON.map }}{{ $k }}={{ . }};{{ end }}{{ range $v := .JSON.map }}{{ $v }}{{ end }}",
        "a=1;b=2;c-d=true;12true",
    ),
    (
        "{{ range .JSON.empty }}a{{ else }}{{ .JSON.n }}{{ end }}{{ range .JSON.nope }}b{{ end }}{{ range 3 }}{{ . }}{{ end }}",
        "2.5012",
    ),
    ("{{ range .JSON.Pets }}{{ range $k, $_ := . }}{{ $k }} {{ end }}{{ .age }};{{ end }}", "age name 3;age name 11;"),
    ("{{ with .JSON.map }}{{ .a }}{{ end }}{{ with .JSON.zero }}a{{ else }}{{ .JSON.n }}{{ end }}", "12.5"),
    ("{{ with .JSON.no }}a{{ else with $p := index .JSON.Pets 0 }}{{ .name }}{{ $p.age }}{{ end }}", "fido3"),
    (r#"{{ $x := "a" }}{{ if true }}{{ $x := "b" }}{{ $x }}{{ end }}{{ $x }}"#, "ba"),
    (r#"{{ $all := "" }}{{ range .JSON.Pets }}{{ $all = print $all .name }}{{ end }}{{ $all }}"#, "fidorex"),
    (
        r#"{{ eq .JSON.n 2.5 }} {{ ne .JSON.s "a" }} {{ lt 1 2 }} {{ le 2 2 }} {{ gt "a" "b" }} {{ .JSON.n | ge 2.0 }}"#,
        "true true true true false false",
    ),
    (
        r#"{{ eq "a" "b" "a" }} {{ eq "a" "b" "c" }} {{ eq .JSON.none nil }} {{ eq .JSON.nope "a" }}"#,
        "true false true false",
    ),
    (
        r#"{{ and 1 "a" }} {{ and .JSON.zero 1 }} {{ or .JSON.nope .JSON.no "z" }} {{ not (and .JSON.s (lt 1 2)) }}"#,
        "a 0 z false",
    ),
    (r#"{{ print "a" 1 2 "b" "c" true false }}<{{ print }}>"#, "a1 2bctrue false<>"),
    (r#"{{ printf "%s|%v|%d|%f|%q|%%" "a" .JSON.n 7 .JSON.n .JSON.s }}"#, r#"a|2.5|7|2.500000|"té \"x\""|%"#),
    (
        r#"{{ printf "%05d|%+d|%-4s|%4s|%.2s|%07.2f|%.0f" -42 1 "é" "é" "éab" -1.239 2.5 }}"#,
        "-0042|+1|é   |   é|éa|-001.24|2",
    ),
    (r#"{{ "a\tb\u00e9" | printf "%s-%s" "x" | printf "<%s>" }}"#, "<x-a\tbé>"),
    (
        r#"{"n": {{ printf "%.2f" .JSON.n }}, "s": {{ printf "%q" .JSON.s }}, "l": {{ tojson .JSON.empty }}}"#,
        r#"{"n": 2.50, "s": "té \"x\"", "l": []}"#,
    ),
    (r#"[{{ range $i, $p := .JSON.Pets }}{{ if $i }},{{ end }}"{{ $p.name }}"{{ end }}]"#, r#"["fido","rex"]"#),
    ("{{ .Raw | base64encode | len }} 100{% {# {{ .JSON.n }}", "296 100{% {# 2.5"),
];

#[test]
fn the_go_spelling_is_translated() {
    check(&BODY, &scope(PETS), AS_IN_GO);
}

#[test]
#[ignore = "needs Go"]
fn go_itself_gives_the_same_results() {
    let (templates, expected): (Vec<&str>, Vec<&str>) = AS_IN_GO.iter().copied().unzip();
    let program = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/go/main.go");
    let mut go =
        Command::new("go").args(["run", program]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    serde_json::to_writer(go.stdin.take().unwrap(), &json!({ "body": PETS, "templates": templates })).unwrap();
    assert_eq!(serde_json::from_slice::<Vec<String>>(&go.wait_with_output().unwrap().stdout).unwrap(), expected);
}

#[test]
fn the_go_pipes_own_examples_work() {
    let cases = [
        ("{{ .JSON.Pets[0].name }}", "fido"),
        ("  {{ base64decode .JSON.Image }}\n", "hi"),
        ("  {{ tojson .JSON.Pets }}\n", r#"[{"name":"fido","age":3},{"name":"rex","age":11}]"#),
        ("{{ tojson(.JSON.empty) }}", "[]"),
    ];
    check(&BODY, &scope(PETS), &cases);
    check(
        &BODY,
        &scope([0xff]),
        &[("    {\n \"image\": \"{{ base64encode .Raw }}\"\n}\n  ", "    {\n \"image\": \"/w==\"\n}\n  ")],
    );
}

#[test]
fn it_differs_from_go_where_pipes_rules_do() {
    let cases = [
        ("{{ .JSON.map }} {{ .JSON.none }}", r#"{"b":2,"a":1,"c-d":true} null"#),
        ("\n{{ .JSON.nope }}", "fail: `JSON.nope` is missing, in `{{ .JSON.nope }}` on line 11"),
        ("{{ range .JSON.Pets }}{{ .nope }}{{ end }}", "fail: `.nope` is missing"),
        ("{{ $p := .JSON.map }}{{ $p.nope }}", "fail: `$p.nope` is missing"),
        (r#"{{ .JSON.nope | default "a" | upper }} {{ regex_replace .JSON.Image "=" "" }}"#, "A aGk"),
        (r#"{{ eq .JSON.zero 0 }} {{ lt .JSON.s 1 }} {{ printf "%d" .JSON.map.a }}"#, "true false 1"),
        (r#"{{ printf "%d" .JSON.n }}"#, "fail: whole number"),
        (r#"["{{ .JSON.s }}", {{ .JSON.Image }}]"#, r#"["té \"x\"", "aGk="]"#),
        ("{{ range .JSON.s }}{{ end }}", "fail: cannot go over a string"),
    ];
    check(&BODY, &scope(PETS), &cases);
}

#[test]
fn the_rest_of_go_is_refused_at_load() {
    let cases = [
        (r#"{{ define "a" }}{{ end }}"#, "load: `define` is not supported"),
        (r#"{{ template "a" . }}"#, "load: "),
        ("{{ range .JSON.Pets }}{{ break }}{{ end }}", "load: `break` is not supported"),
        ("{{ slice .JSON.s 1 }}", "load: `slice` is not supported"),
        ("{{ .JSON.s | html }}", "load: `html` is not supported"),
        ("{{ tojsn .JSON }}", "load: did you mean `tojson`"),
        (r#"{{ default "a" .JSON.s }}"#, "load: from a pipeline"),
        (r#"{{ printf "%x" 1 }}"#, "load: knows only"),
        (r#"{{ printf "%s %s" .Raw }}"#, "load: takes 2 values"),
        ("{{ . }}", "load: `.JSON`"),
        ("{{ $x }}", "load: unknown variable `$x`"),
        ("{{ .JSON.c-d }}", "load: `index`"),
        ("{{ .JSON.n }}{{ end }}", "load: no `if`"),
        ("{{ .JSON.n }}{{ .JSON.n", "load: never closed"),
        ("{{ .JSON.n }}{{ JSON.n }}", "load: mixes"),
        ("{% if true %}{{ .JSON.n }}{% endif %}", "load: mixes"),
    ];
    check(&BODY, &scope(PETS), &cases);
}
