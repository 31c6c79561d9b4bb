//! The one JSON scanner: it validates a value and reports where its members lie.

use std::fmt;

use pipe_api::json_text::{BYTE_ORDER_MARK, is_space, skip_plain, without_byte_order_mark};

pub const MAX_DEPTH: usize = 128;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    pub start: u32,
    pub end: u32,
}

impl Span {
    fn new(start: usize, end: usize) -> Self {
        Self { start: start as u32, end: end as u32 }
    }

    #[inline]
    pub fn of(self, text: &[u8]) -> &[u8] {
        &text[self.start as usize..self.end as usize]
    }
}

/// A field of an object, or an element of a list.
#[derive(Clone, Copy, Debug, Default)]
pub struct Member {
    /// The text between the key's quotes.
    pub key: Span,
    pub value: Span,
}

#[derive(Clone, Copy, Debug)]
pub struct Scanned {
    pub span: Span,
    /// There is white space between its tokens.
    pub spaced: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Empty,
    Unexpected { offset: usize },
    Truncated,
    NotUtf8,
    TooDeep,
    TooLong,
}

impl fmt::Display for Fault {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Empty => formatter.write_str("it is empty"),
            Self::Unexpected { offset } => write!(formatter, "unexpected character at byte {}", offset + 1),
            Self::Truncated => formatter.write_str("it ends too early"),
            Self::NotUtf8 => formatter.write_str("it is not UTF-8"),
            Self::TooDeep => write!(formatter, "it is nested deeper than {MAX_DEPTH} levels"),
            Self::TooLong => formatter.write_str("it is longer than 4 GiB"),
        }
    }
}

/// Checks a whole text, which may have a byte-order mark and white space around its value.
pub fn validate(text: &[u8], visit: impl FnMut(Member)) -> Result<Scanned, Fault> {
    u32::try_from(text.len()).map_err(|_| Fault::TooLong)?;
    simdutf8::basic::from_utf8(text).map_err(|_| Fault::NotUtf8)?;
    let start = skip_space(text, text.len() - without_byte_order_mark(text).len());
    if start == text.len() {
        return Err(Fault::Empty);
    }
    let scanned = scan(text, start, visit)?;
    match skip_space(text, scanned.span.end as usize) {
        end if end == text.len() => Ok(scanned),
        offset => Err(Fault::Unexpected { offset }),
    }
}

/// Checks a text that is to be sent or embedded as it is, and so cannot have a byte-order mark.
pub fn validate_bare(text: &[u8]) -> Result<(), Fault> {
    if text.starts_with(BYTE_ORDER_MARK) {
        return Err(Fault::Unexpected { offset: 0 });
    }
    validate(text, |_| ()).map(drop)
}

/// Scans the value at `start`, and shows `visit` its own members.
pub fn scan(text: &[u8], start: usize, mut visit: impl FnMut(Member)) -> Result<Scanned, Fault> {
    let mut cursor = Cursor { text, at: start, spaced: false };
    // The bracket that closes each open level; level 0 is outside the value.
    let mut closers = [0; MAX_DEPTH + 1];
    let (mut depth, mut closer) = (0, 0);
    let mut member = Member::default();
    loop {
        if closer == b'}' {
            let key = cursor.key()?;
            if depth == 1 {
                member.key = key;
            }
        }
        let first = cursor.token();
        if depth == 1 {
            member.value.start = cursor.at as u32;
        }
        match first {
            b'"' => cursor.string()?,
            b'{' | b'[' => {
                if depth >= MAX_DEPTH {
                    return Err(Fault::TooDeep);
                }
                cursor.at += 1;
                let closing = if first == b'{' { b'}' } else { b']' };
                if !cursor.take_token(closing) {
                    (depth, closer) = (depth + 1, closing);
                    closers[depth] = closer;
                    continue;
                }
            }
            b't' => cursor.word(b"true")?,
            b'f' => cursor.word(b"false")?,
            b'n' => cursor.word(b"null")?,
            _ => cursor.number()?,
        }
        loop {
            if depth <= 1 {
                if depth == 0 {
                    return Ok(Scanned { span: Span::new(start, cursor.at), spaced: cursor.spaced });
                }
                member.value.end = cursor.at as u32;
                visit(member);
            }
            if cursor.take_token(b',') {
                break;
            }
            cursor.expect(closer)?;
            depth -= 1;
            closer = closers[depth];
        }
    }
}

#[inline]
pub fn skip_space(text: &[u8], mut at: usize) -> usize {
    while text.get(at).copied().is_some_and(is_space) {
        at += 1;
    }
    at
}

struct Cursor<'a> {
    text: &'a [u8],
    at: usize,
    spaced: bool,
}

impl Cursor<'_> {
    /// The current byte; past the end 0, which JSON allows nowhere.
    #[inline(always)]
    fn byte(&self) -> u8 {
        self.text.get(self.at).copied().unwrap_or(0)
    }

    /// The current byte, after any white space.
    #[inline(always)]
    fn token(&mut self) -> u8 {
        if self.byte() <= b' ' {
            self.spaced = true;
            self.at = skip_space(self.text, self.at);
        }
        self.byte()
    }

    #[inline(always)]
    fn take(&mut self, byte: u8) -> bool {
        let found = self.byte() == byte;
        if found {
            self.at += 1;
        }
        found
    }

    #[inline(always)]
    fn take_token(&mut self, byte: u8) -> bool {
        self.take(byte) || (self.token() == byte && self.take(byte))
    }

    #[inline(always)]
    fn expect(&mut self, byte: u8) -> Result<(), Fault> {
        if self.take_token(byte) { Ok(()) } else { Err(self.fault()) }
    }

    #[inline(always)]
    fn fault(&self) -> Fault {
        if self.at < self.text.len() { Fault::Unexpected { offset: self.at } } else { Fault::Truncated }
    }

    #[inline(always)]
    fn key(&mut self) -> Result<Span, Fault> {
        if self.byte() != b'"' && self.token() != b'"' {
            return Err(self.fault());
        }
        let start = self.at + 1;
        self.string()?;
        let key = Span::new(start, self.at - 1);
        self.expect(b':').map(|()| key)
    }

    #[inline(always)]
    fn string(&mut self) -> Result<(), Fault> {
        self.at += 1;
        loop {
            self.at = skip_plain(self.text, self.at);
            if self.take(b'"') {
                return Ok(());
            }
            self.at += match &self.text[self.at..] {
                [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => 2,
                [b'\\', b'u', a, b, c, d, ..] if [a, b, c, d].into_iter().all(u8::is_ascii_hexdigit) => 6,
                _ => return Err(self.fault()),
            };
        }
    }

    #[inline(always)]
    fn word(&mut self, word: &[u8]) -> Result<(), Fault> {
        if !self.text[self.at..].starts_with(word) {
            return Err(self.fault());
        }
        self.at += word.len();
        Ok(())
    }

    #[inline(always)]
    fn number(&mut self) -> Result<(), Fault> {
        self.take(b'-');
        if !self.take(b'0') {
            self.digits()?;
        }
        if self.take(b'.') {
            self.digits()?;
        }
        if matches!(self.byte(), b'e' | b'E') {
            self.at += 1;
            self.at += usize::from(matches!(self.byte(), b'+' | b'-'));
            self.digits()?;
        }
        Ok(())
    }

    #[inline(always)]
    fn digits(&mut self) -> Result<(), Fault> {
        let start = self.at;
        while self.byte().is_ascii_digit() {
            self.at += 1;
        }
        if self.at > start { Ok(()) } else { Err(self.fault()) }
    }
}
