use std::fmt;

/// A message's headers in the order given. Names compare without case and may repeat.
///
/// All names share one allocation and all values another, however many headers there are.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Headers {
    names: String,
    /// For each header: the name's length, the value's length (or `NULL`), then the value.
    values: Vec<u8>,
}

const NULL: u32 = u32::MAX;

impl Headers {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn push(&mut self, name: &str, value: &[u8]) {
        self.push_nullable(name, Some(value));
    }

    /// Kafka tells a null value from an empty one.
    pub fn push_nullable(&mut self, name: &str, value: Option<&[u8]>) {
        if self.is_empty() {
            self.names.reserve(96);
            self.values.reserve(224);
        }
        self.names.push_str(name);
        self.values.extend_from_slice(&(name.len() as u32).to_ne_bytes());
        self.values.extend_from_slice(&value.map_or(NULL, |value| value.len() as u32).to_ne_bytes());
        self.values.extend_from_slice(value.unwrap_or_default());
    }

    /// Replaces every header of this name.
    pub fn set(&mut self, name: &str, value: &[u8]) {
        self.remove(name);
        self.push(name, value);
    }

    pub fn remove(&mut self, name: &str) {
        if self.get(name).is_some() {
            let mut kept = Self::new();
            for (other, value) in self.iter_nullable().filter(|(other, _)| !other.eq_ignore_ascii_case(name)) {
                kept.push_nullable(other, value);
            }
            *self = kept;
        }
    }

    /// The first value of this name.
    pub fn get(&self, name: &str) -> Option<&[u8]> {
        self.iter().find(|(other, _)| other.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    }

    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    /// About how many bytes the headers take.
    pub fn size(&self) -> usize {
        self.names.len() + self.values.len()
    }

    /// Every header, a null value reading as an empty one.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.iter_nullable().map(|(name, value)| (name, value.unwrap_or_default()))
    }

    pub fn iter_nullable(&self) -> impl Iterator<Item = (&str, Option<&[u8]>)> {
        let (mut names, mut values) = (self.names.as_str(), self.values.as_slice());
        std::iter::from_fn(move || {
            let (name_length, rest) = values.split_first_chunk()?;
            let (value_length, rest) = rest.split_first_chunk()?;
            let name;
            (name, names) = names.split_at(u32::from_ne_bytes(*name_length) as usize);
            values = rest;
            match u32::from_ne_bytes(*value_length) {
                NULL => Some((name, None)),
                length => Some((name, values.split_off(..length as usize))),
            }
        })
    }
}

impl<N: AsRef<str>, V: AsRef<[u8]>> FromIterator<(N, V)> for Headers {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(pairs: I) -> Self {
        let mut headers = Self::new();
        for (name, value) in pairs {
            headers.push(name.as_ref(), value.as_ref());
        }
        headers
    }
}

/// Shows names only: values may be credentials.
impl fmt::Debug for Headers {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_list().entries(self.iter().map(|(name, _)| name)).finish()
    }
}
