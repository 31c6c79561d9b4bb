//! Generated orders. They differ in shape, key order, white space and escapes, so nothing can be tuned to one file.

use fastrand::Rng;
use serde_json::{Value, json};

/// Message `n` has the id `FIRST_ID + n`, so all ids are equally long.
pub const FIRST_ID: u64 = 1_000_000_000;

const NAMES: [&str; 6] = ["Ada Moss", "Zoë Brandt", "Li \"Lee\" Wen", "山田 花子", "Sam O'Neil", "Ines Duarte"];
const GOODS: [&str; 6] = ["Desk lamp", "Cable, 2 m", "12\" pan", "Crème pot", "Tape\\glue", "Notebook A5/ruled"];
const NOTES: [&str; 4] = ["viewed the page", "left at the door\nring twice", "paid by card", "asked for a gift box 🎁"];

/// The text of a message, either side of its id.
pub struct Shape {
    pub head: String,
    pub tail: String,
}

/// An endless sequence of messages of about one size. Each shape is one customer, whose number is the key.
pub struct Messages {
    pub shapes: Vec<Shape>,
}

impl Messages {
    pub fn of_size(size: usize) -> Self {
        let mut random = Rng::with_seed(size as u64);
        let customers = if size > 100_000 { 100 } else { 1000 };
        Self { shapes: (0..customers).map(|customer| shape(customer, size, &mut random)).collect() }
    }

    pub fn key(&self, n: u64) -> usize {
        n as usize % self.shapes.len()
    }

    pub fn body(&self, n: u64) -> String {
        let Shape { head, tail } = &self.shapes[self.key(n)];
        format!("{head}{}{tail}", FIRST_ID + n)
    }

    pub fn json(&self, n: u64) -> Value {
        serde_json::from_str(&self.body(n)).expect("generated messages are JSON")
    }
}

fn shape(customer: usize, size: usize, random: &mut Rng) -> Shape {
    let (colon, comma) = pick(&[(":", ","), (":", ","), (": ", ", "), (" : ", ",\t")], random);
    let style = Style { colon, comma, ascii_only: random.u8(..4) == 0 };
    let mut order = json!({
        "id": FIRST_ID,
        "type": "order.created",
        "customer": { "id": customer, "name": pick(&NAMES, random) },
        "total": price(random),
        "items": [item(random)],
        "history": [],
    });
    let percent_items = random.u8(15..55);
    let mut length = style.spell(&order, random).len();
    loop {
        let is_item = random.u8(..100) < percent_items;
        let (list, entry) = if is_item { ("items", item(random)) } else { ("history", event(random)) };
        let added = style.spell(&entry, random).len() + comma.len();
        if length + added / 2 > size {
            break;
        }
        length += added;
        order[list].as_array_mut().expect("it is a list").push(entry);
    }
    let text = style.spell(&order, random);
    let (head, tail) = text.split_once(&FIRST_ID.to_string()).expect("the id is in the text");
    Shape { head: head.into(), tail: tail.into() }
}

fn item(random: &mut Rng) -> Value {
    let sku = format!("SKU-{:05}", random.u32(..100_000));
    json!({ "sku": sku, "name": pick(&GOODS, random), "qty": random.u8(1..10), "price": price(random) })
}

fn event(random: &mut Rng) -> Value {
    let at = format!("2026-03-{:02}T09:{:02}:00Z", random.u8(1..29), random.u8(..60));
    match random.u8(..3) {
        0 => json!({ "at": at, "note": pick(&NOTES, random), "by": null }),
        1 => json!({ "at": at, "page": format!("/products/{}", random.u16(..)), "ms": random.u16(..) }),
        _ => json!({ "at": at, "device": { "mobile": random.bool(), "screen": [390, 844] } }),
    }
}

/// Never a whole number, which some programs would write as an integer.
fn price(random: &mut Rng) -> f64 {
    f64::from(random.u32(..100) * 100 + random.u32(1..100)) / 100.0
}

fn pick<T: Copy>(choices: &[T], random: &mut Rng) -> T {
    choices[random.usize(..choices.len())]
}

/// One producer's way of writing JSON, always on one line.
struct Style {
    colon: &'static str,
    comma: &'static str,
    ascii_only: bool,
}

impl Style {
    fn spell(&self, value: &Value, random: &mut Rng) -> String {
        match value {
            Value::Object(fields) => {
                let field = |(name, value)| format!("\"{name}\"{}{}", self.colon, self.spell(value, random));
                let mut fields: Vec<_> = fields.iter().map(field).collect();
                random.shuffle(&mut fields);
                format!("{{{}}}", fields.join(self.comma))
            }
            Value::Array(elements) => {
                let elements: Vec<_> = elements.iter().map(|element| self.spell(element, random)).collect();
                format!("[{}]", elements.join(self.comma))
            }
            Value::String(_) if self.ascii_only => value.to_string().encode_utf16().map(ascii).collect(),
            _ => value.to_string(),
        }
    }
}

fn ascii(unit: u16) -> String {
    if unit < 128 { char::from(unit as u8).into() } else { format!("\\u{unit:04x}") }
}
