//! The properties over seeded random input.

use fastrand::Rng;

use crate::properties::*;

fn pick<'a>(random: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[random.usize(..choices.len())]
}

fn several(random: &mut Rng, most: usize, choices: &[&str]) -> String {
    (0..random.usize(..=most)).map(|_| pick(random, choices)).collect()
}

fn text(random: &mut Rng) -> String {
    several(
        random,
        12,
        &[
            "a",
            "plain text",
            "\"",
            "\\",
            "\n",
            "\r",
            "\0",
            "\u{1f}",
            "\u{7f}",
            "é",
            "😀",
            "\u{2028}",
            "</",
            "}}",
            "\\u",
        ],
    )
}

fn string(random: &mut Rng) -> String {
    let pieces = [
        "a",
        "b",
        "0",
        "-",
        "/",
        "~",
        "é",
        r#"\""#,
        r"\\",
        r"\n",
        r"\/",
        r"\u0061",
        r"\ud83d\ude00",
        "a long stretch: [{ ,",
    ];
    format!("\"{}\"", several(random, 2, &pieces))
}

/// JSON with repeated keys, escapes and white space, in containers short and long.
fn document(random: &mut Rng, depth: usize) -> String {
    let space = |random: &mut Rng| pick(random, &["", "", "", "", " ", "\r\n\t"]);
    let members = if random.u8(..12) == 0 && depth == 3 { 150 } else { random.usize(..6) };
    let value = match random.u8(..if depth == 0 { 2 } else { 6 }) {
        0 => pick(random, &["null", "true", "false", "0", "-0", "-12", "1.50", "1e3", "2E-2", "18446744073709551615"])
            .into(),
        1 => string(random),
        2 | 3 => {
            let elements: Vec<_> = (0..members).map(|_| document(random, depth - 1)).collect();
            format!("[{}{}]", elements.join(","), space(random))
        }
        _ => {
            let field =
                |_| format!("{}{}{}:{}", space(random), string(random), space(random), document(random, depth - 1));
            format!("{{{}{}}}", (0..members).map(field).collect::<Vec<_>>().join(","), space(random))
        }
    };
    format!("{}{value}{}", space(random), space(random))
}

#[test]
fn lazy_json_agrees_with_serde_json() {
    let random = &mut Rng::with_seed(1);
    for _ in 0..150 {
        lazy_json_agrees(document(random, 3).as_bytes());
    }
}

#[test]
fn damaged_json_is_refused_as_by_serde_json() {
    let random = &mut Rng::with_seed(2);
    for _ in 0..4000 {
        let mut body = document(random, 1).into_bytes();
        let (at, byte) = (random.usize(..body.len()), random.choice(b"\"\\,:[]{}0-+.eu \x0c\n\0\xff\xc3").unwrap());
        match random.u8(..4) {
            0 => body.truncate(at),
            1 => _ = body.remove(at),
            2 => body.insert(at, *byte),
            _ => body[at] = *byte,
        }
        lazy_json_agrees(&body);
    }
}

#[test]
fn edits_agree_with_a_tree() {
    let random = &mut Rng::with_seed(3);
    for _ in 0..1500 {
        let body = document(random, 2);
        let known = pointers(&serde_json::from_str(&body).unwrap());
        let line = |_| {
            let pointer =
                known[random.usize(..known.len())].clone() + &several(random, 2, &["/a", "/-", "/0", "/1", "/01", "/"]);
            format!(
                "{} {pointer} {}\n",
                pick(random, &["set", "merge", "remove"]),
                document(random, 2).replace('\n', "")
            )
        };
        edits_agree(&body, &(0..3).map(line).collect::<String>());
    }
}

#[test]
fn any_string_comes_through_a_json_template() {
    let random = &mut Rng::with_seed(4);
    (0..1000).for_each(|_| a_string_survives(&text(random)));
}

#[test]
fn any_template_keeps_its_promises() {
    let literals = ["\"", "\"", ",", ":", "\\", "[", "]", "{ ", " }", "1", " "];
    let jinja = [
        "{{ JSON.v }}",
        "{{ JSON.list }}",
        "{{ Raw }}",
        "{{ JSON.n | tojson }}",
        "{% if JSON.v %}",
        "{% else %}",
        "{% endif %}",
    ];
    let go = [
        "{{ .JSON.v }}",
        "{{ . }}",
        "{{- $.JSON.map -}}",
        "{{ range .JSON.list }}",
        "{{ else }}",
        "{{ end }}",
        "{{",
        "}}",
    ];
    let random = &mut Rng::with_seed(5);
    for spelling in [&jinja[..], &go[..]] {
        let pieces = [&literals, spelling].concat();
        for _ in 0..1000 {
            a_template_keeps_its_promises(&format!("[{}]", several(random, 5, &pieces)), &text(random));
        }
    }
}
