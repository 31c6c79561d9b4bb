//! Finding values in a body without building a tree.
//!
//! Validation records the fields of the top level. A short object or list is scanned anew for each
//! lookup, which is cheaper than allocating; a long one is indexed when first looked into.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use bytes::Bytes;
use indexmap::IndexMap;

use super::scan::{Fault, Member, Scanned, Span, scan, validate};
use super::text;
use crate::RenderError;

/// Up to this many bytes, a container is not worth an index.
const SHORT: usize = 256;
/// Up to this many fields, comparing each key beats hashing.
const FEW: usize = 64;

/// What has been learned about one text.
#[derive(Default)]
pub struct Index {
    root: OnceLock<Result<Root, Fault>>,
    /// The long containers, by offset.
    levels: Mutex<BTreeMap<u32, Arc<Level>>>,
}

struct Root {
    scanned: Scanned,
    /// `None` when there are more than a few.
    members: Option<Vec<Member>>,
}

/// The members of one object or list.
pub struct Level {
    members: Vec<Member>,
    fields: OnceLock<IndexMap<Box<[u8]>, Span>>,
}

impl Level {
    pub fn members(&self) -> &[Member] {
        &self.members
    }

    /// An object's fields; a repeated key has its first place and its last value.
    pub fn fields(&self, document: Document<'_>) -> &IndexMap<Box<[u8]>, Span> {
        let field = |member: &Member| (text::unescape(member.key.of(document.bytes)).into(), member.value);
        self.fields.get_or_init(|| self.members.iter().map(field).collect())
    }
}

/// Whatever owns a text and its index.
pub trait Holder: Send + Sync {
    fn document(&self) -> Document<'_>;
}

pub struct Owned(Bytes, Index);

impl Owned {
    pub fn new(bytes: Bytes) -> Self {
        Self(bytes, Index::default())
    }
}

impl Holder for Owned {
    fn document(&self) -> Document<'_> {
        Document { bytes: &self.0, index: &self.1 }
    }
}

/// A text that may be JSON.
#[derive(Clone, Copy)]
pub struct Document<'a> {
    pub bytes: &'a Bytes,
    pub index: &'a Index,
}

impl<'a> Document<'a> {
    /// The top value; the first call validates.
    #[inline]
    pub fn root(self) -> Result<Node<'a>, Fault> {
        let root = self.index.root.get_or_init(|| self.validate()).as_ref().map_err(|fault| *fault)?;
        Ok(self.node(root.scanned.span))
    }

    /// The top value of a message's body, or `None` when that is empty.
    #[inline]
    pub fn body(self) -> Result<Option<Node<'a>>, RenderError> {
        match self.root() {
            Ok(root) => Ok(Some(root)),
            Err(Fault::Empty) => Ok(None),
            Err(fault) => Err(RenderError { message: format!("the body is not JSON: {fault}"), unreadable: true }),
        }
    }

    pub fn is_known_valid(self) -> bool {
        self.validated().is_some()
    }

    pub fn node(self, span: Span) -> Node<'a> {
        Node { document: self, span }
    }

    fn validated(self) -> Option<&'a Root> {
        self.index.root.get()?.as_ref().ok()
    }

    fn validate(self) -> Result<Root, Fault> {
        let mut members = Vec::with_capacity(16);
        let scanned = validate(self.bytes, |member| {
            if members.len() <= FEW {
                members.push(member);
            }
        })?;
        Ok(Root { scanned, members: (members.len() <= FEW).then_some(members) })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Null,
    Bool,
    Number,
    String,
    List,
    Object,
}

impl Kind {
    #[inline]
    pub fn of(json: &[u8]) -> Self {
        match json.first() {
            Some(b'{') => Self::Object,
            Some(b'[') => Self::List,
            Some(b'"') => Self::String,
            Some(b't' | b'f') => Self::Bool,
            Some(b'n') | None => Self::Null,
            Some(_) => Self::Number,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Bool => "a boolean",
            Self::Number => "a number",
            Self::String => "a string",
            Self::List => "a list",
            Self::Object => "an object",
        }
    }
}

/// One value of a valid document.
#[derive(Clone, Copy)]
pub struct Node<'a> {
    pub document: Document<'a>,
    pub span: Span,
}

impl<'a> Node<'a> {
    /// The value as it is written.
    #[inline]
    pub fn json(self) -> &'a [u8] {
        self.span.of(self.document.bytes)
    }

    pub fn to_bytes(self) -> Bytes {
        self.document.bytes.slice_ref(self.json())
    }

    #[inline]
    pub fn kind(self) -> Kind {
        Kind::of(self.json())
    }

    pub fn is_container(self) -> bool {
        matches!(self.kind(), Kind::List | Kind::Object)
    }

    /// What stands between its quotes or brackets.
    pub fn inside(self) -> &'a [u8] {
        let json = self.json();
        &json[1..json.len() - 1]
    }

    /// Whether copying it needs compacting.
    pub fn is_spaced(self) -> bool {
        self.is_container() && self.document.validated().is_some_and(|root| root.scanned.spaced)
    }

    #[inline]
    pub fn write(self, out: &mut Vec<u8>) {
        text::copy(self.json(), self.is_spaced(), out);
    }

    /// A string's content, or any other value's compact JSON.
    pub fn text(self) -> Cow<'a, [u8]> {
        if self.kind() == Kind::String {
            text::unescape(self.inside())
        } else if self.is_spaced() {
            let mut compact = Vec::new();
            self.write(&mut compact);
            Cow::Owned(compact)
        } else {
            Cow::Borrowed(self.json())
        }
    }

    /// An object's field; of a repeated key, the last.
    pub fn field(self, name: &str) -> Option<Self> {
        if self.kind() != Kind::Object {
            return None;
        }
        let (bytes, name): (&[u8], _) = (self.document.bytes, name.as_bytes());
        let is_named = |member: &&Member| is_key(member.key.of(bytes), name);
        let last_of = |members: &[Member]| members.iter().rfind(is_named).map(|member| member.value);
        let mut found = None;
        if let Some(members) = self.top_members() {
            found = last_of(members);
        } else if self.json().len() <= SHORT {
            self.visit(|member| found = last_of(&[member]).or(found));
        } else {
            let level = self.level();
            found = match level.members.len() {
                ..=FEW => last_of(&level.members),
                _ => level.fields(self.document).get(name).copied(),
            };
        }
        found.map(|span| self.document.node(span))
    }

    /// A list's element; a negative position counts from the end.
    pub fn element(self, position: i64) -> Option<Self> {
        if self.kind() != Kind::List {
            return None;
        }
        let level = self.level();
        let position = if position < 0 { position.checked_add(level.members.len() as i64)? } else { position };
        level.members.get(usize::try_from(position).ok()?).map(|member| self.document.node(member.value))
    }

    pub fn level(self) -> Arc<Level> {
        let build = || {
            let mut members = Vec::new();
            self.visit(|member| members.push(member));
            Arc::new(Level { members, fields: OnceLock::new() })
        };
        if self.json().len() <= SHORT {
            return build();
        }
        let mut levels = self.document.index.levels.lock().unwrap_or_else(PoisonError::into_inner);
        levels.entry(self.span.start).or_insert_with(build).clone()
    }

    /// Shows each member of an object or list.
    pub fn visit(self, visit: impl FnMut(Member)) {
        match self.top_members() {
            Some(members) => members.iter().copied().for_each(visit),
            // The document was validated, so this scan cannot fail.
            None => _ = scan(self.document.bytes, self.span.start as usize, visit),
        }
    }

    fn top_members(self) -> Option<&'a [Member]> {
        self.document.validated().filter(|root| root.scanned.span == self.span)?.members.as_deref()
    }
}

#[inline]
fn is_key(written: &[u8], name: &[u8]) -> bool {
    // Escapes only make a key longer, and most keys differ in their first byte.
    written.len() >= name.len()
        && (written.first() == name.first() || written.first() == Some(&b'\\'))
        && *text::unescape(written) == *name
}
