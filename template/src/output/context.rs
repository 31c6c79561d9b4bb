//! Following literal text, to know what surrounds each placeholder.

/// Where JSON text stands with regard to strings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Quote {
    #[default]
    Outside,
    Inside,
    AfterBackslash,
}

impl Quote {
    pub fn after(self, byte: u8) -> Self {
        match (self, byte) {
            (Self::Outside, b'"') | (Self::AfterBackslash, _) => Self::Inside,
            (Self::Inside, b'"') => Self::Outside,
            (Self::Inside, b'\\') => Self::AfterBackslash,
            _ => self,
        }
    }
}

/// How far a URL has come. Anywhere before `Root`, a value could still change the host.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum UrlPart {
    #[default]
    Start,
    Scheme,
    Slashes,
    Host,
    /// After a leading `/`.
    Root,
    Rest,
}

impl UrlPart {
    pub fn after(self, byte: u8) -> Self {
        match (self, byte) {
            // URL parsers drop these.
            (_, b'\t' | b'\r' | b'\n') | (Self::Start, ..=b' ') => self,
            (Self::Start, b'/' | b'\\') => Self::Root,
            (Self::Scheme, b':') | (Self::Root | Self::Slashes, b'/' | b'\\') => Self::Slashes,
            (Self::Root, _) | (_, b'/' | b'\\' | b'?' | b'#') => Self::Rest,
            (Self::Start, _) => Self::Scheme,
            (Self::Slashes, _) => Self::Host,
            _ => self,
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Context {
    pub quote: Quote,
    pub url: UrlPart,
}

impl Context {
    pub fn pass(&mut self, text: &str) {
        for byte in text.bytes() {
            *self = Self { quote: self.quote.after(byte), url: self.url.after(byte) };
        }
    }
}
