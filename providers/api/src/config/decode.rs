use std::path::PathBuf;
use std::time::Duration;

use secrecy::{ExposeSecret, SecretString};

use super::{Fields, Node, Spanned, Text, Value};

/// A type that a field can have.
pub trait Decode: Sized {
    /// Its name on the reference pages.
    fn type_name() -> String;

    /// The error says what was expected, and never quotes the value: it may be a secret.
    fn decode(node: &Node, fields: &mut Fields<'_>) -> Result<Self, String>;
}

impl Decode for Text {
    fn type_name() -> String {
        "template".into()
    }

    fn decode(node: &Node, _: &mut Fields<'_>) -> Result<Self, String> {
        match &node.value {
            Value::Text(text) => Ok(text.clone()),
            Value::Number(number) => Ok(Self::source(number.to_string())),
            Value::Bool(flag) => Ok(Self::source(flag.to_string())),
            _ => Err("expected a string".into()),
        }
    }
}

impl Decode for String {
    fn type_name() -> String {
        "string".into()
    }

    fn decode(node: &Node, fields: &mut Fields<'_>) -> Result<Self, String> {
        Text::decode(node, fields).map(|text| text.expose())
    }
}

/// Implements [`Decode`] for a type that is parsed from its text.
macro_rules! decode_from_text {
    ($type:ty, $name:literal, $expected:expr, $parse:expr) => {
        impl Decode for $type {
            fn type_name() -> String {
                $name.into()
            }

            fn decode(node: &Node, fields: &mut Fields<'_>) -> Result<Self, String> {
                let text = String::decode(node, fields).ok();
                text.and_then(|text| $parse(text.trim())).ok_or_else(|| format!("expected {}", $expected))
            }
        }
    };
}

fn parsed<T: std::str::FromStr>(text: &str) -> Option<T> {
    text.parse().ok()
}

/// Longer durations are cut to this, so that adding one to a clock cannot overflow.
const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

decode_from_text!(bool, "boolean", "`true` or `false`", parsed);
decode_from_text!(u16, "number", "a whole number from 0 to 65535", parsed);
decode_from_text!(u32, "number", "a whole number from 0 to 4294967295", parsed);
decode_from_text!(u64, "number", "a whole number, 0 or more", parsed);
decode_from_text!(usize, "number", "a whole number, 0 or more", parsed);
decode_from_text!(Duration, "duration", "a duration with its unit, such as \"500ms\", \"1.5s\" or \"1h30m\"", |text| {
    humantime::parse_duration(text).ok().map(|duration| duration.min(CENTURY))
});
decode_from_text!(ByteSize, "size", "a size such as \"64KiB\" or \"32MiB\"", |text| {
    parsed::<bytesize::ByteSize>(text).and_then(|size| size.0.try_into().ok()).map(ByteSize)
});

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ByteSize(pub usize);

/// A relative path counts from the file that names it.
impl Decode for PathBuf {
    fn type_name() -> String {
        "path".into()
    }

    fn decode(node: &Node, fields: &mut Fields<'_>) -> Result<Self, String> {
        String::decode(node, fields).map(|path| fields.folder().join(path))
    }
}

/// Text that is masked wherever the gateway would show it.
#[derive(Clone, Debug, Default)]
pub struct Secret(SecretString);

impl Secret {
    pub fn expose(&self) -> &str {
        self.0.expose_secret()
    }
}

impl Decode for Secret {
    fn type_name() -> String {
        "secret".into()
    }

    fn decode(node: &Node, fields: &mut Fields<'_>) -> Result<Self, String> {
        let text = String::decode(node, fields)?;
        fields.mask(&text);
        Ok(Self(text.into()))
    }
}

/// PEM text, given as it is or by its path. A reload reads the file again.
#[derive(Clone, Debug, Default)]
pub struct Pem(Secret);

impl Pem {
    pub fn expose(&self) -> &str {
        self.0.expose()
    }
}

impl Decode for Pem {
    fn type_name() -> String {
        "path or PEM text".into()
    }

    fn decode(node: &Node, fields: &mut Fields<'_>) -> Result<Self, String> {
        let given = String::decode(node, fields)?;
        let text = if given.contains("-----BEGIN") { given } else { fields.read_secret_file(&given, node.span)? };
        Ok(Self(Secret(text.into())))
    }
}

impl Decode for serde_json::Value {
    fn type_name() -> String {
        "any value".into()
    }

    fn decode(node: &Node, fields: &mut Fields<'_>) -> Result<Self, String> {
        Ok(match &node.value {
            Value::Null | Value::Invalid => Self::Null,
            Value::Bool(flag) => Self::Bool(*flag),
            Value::Number(number) => Self::Number(number.clone()),
            Value::Text(text) => Self::String(text.expose()),
            Value::List(_) => Self::Array(Decode::decode(node, fields)?),
            Value::Map(_) => Self::Object(Vec::<(String, Self)>::decode(node, fields)?.into_iter().collect()),
        })
    }
}

/// The value as it was written, for a field that takes several shapes.
impl Decode for Value {
    fn type_name() -> String {
        "any value".into()
    }

    fn decode(node: &Node, _: &mut Fields<'_>) -> Result<Self, String> {
        Ok(node.value.clone())
    }
}

impl<T: Decode> Decode for Spanned<T> {
    fn type_name() -> String {
        T::type_name()
    }

    fn decode(node: &Node, fields: &mut Fields<'_>) -> Result<Self, String> {
        T::decode(node, fields).map(|value| Self { value, span: node.span })
    }
}

/// A list, or one value.
impl<T: Decode> Decode for Vec<T> {
    fn type_name() -> String {
        format!("{} or list", T::type_name())
    }

    fn decode(node: &Node, fields: &mut Fields<'_>) -> Result<Self, String> {
        match &node.value {
            Value::List(nodes) => nodes.iter().map(|node| T::decode(node, fields)).collect(),
            _ => Ok(vec![T::decode(node, fields)?]),
        }
    }
}

/// A map, in written order.
impl<K: Decode, T: Decode> Decode for Vec<(K, T)> {
    fn type_name() -> String {
        format!("map of {}", T::type_name())
    }

    fn decode(node: &Node, fields: &mut Fields<'_>) -> Result<Self, String> {
        let Value::Map(entries) = &node.value else {
            return Err("expected a map, such as { \"name\" = \"value\" }".into());
        };
        let decode_entry = |entry: &super::Attribute| {
            let name = Node { value: Value::Text(Text::source(&entry.name.value)), span: entry.name.span };
            Ok((K::decode(&name, fields)?, T::decode(&entry.node, fields)?))
        };
        entries.iter().map(decode_entry).collect()
    }
}
