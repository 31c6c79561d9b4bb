//! Editing a body: only the objects and lists on an edit's way are opened, each once.

use std::borrow::Cow;

use bytes::Bytes;
use indexmap::IndexMap;

use super::pointer::position;
use super::scan::{Member, scan, validate};
use super::{Kind, Node, Pointer, text};
use crate::{RenderError, Scope};

#[derive(Clone, Debug)]
pub enum Edit<'a> {
    /// Puts this JSON at the pointer.
    Set(&'a Pointer, Bytes),
    /// Like `Set`, but an object is merged, at every depth, into the object that is there.
    Merge(&'a Pointer, Bytes),
    Remove(&'a Pointer),
}

/// Applies the edits, in order, to the scope's JSON body.
pub fn edit(scope: &Scope, edits: &[Edit<'_>]) -> Result<Bytes, RenderError> {
    let mut root = scope.document().body()?.map_or(Tree::NULL, Tree::opened);
    let mut size = scope.body().len();
    for edit in edits {
        match edit {
            Edit::Remove(pointer) => root.remove(&pointer.tokens),
            Edit::Set(pointer, json) | Edit::Merge(pointer, json) => {
                size += json.len() + 32;
                root.put(pointer, json, matches!(edit, Edit::Merge(..)))
                    .map_err(|reason| RenderError::new(format!("cannot set `{pointer}`: {reason}")))?;
            }
        }
    }
    let mut out = Vec::with_capacity(size);
    root.write(&mut out);
    Ok(out.into())
}

enum Tree<'a> {
    Closed { json: &'a [u8], spaced: bool },
    List(Vec<Tree<'a>>),
    Object(Box<IndexMap<Cow<'a, [u8]>, Tree<'a>>>),
}

impl<'a> Tree<'a> {
    const NULL: Self = Self::Closed { json: b"null", spaced: false };

    /// Opens the top level from its index, without another scan.
    fn opened(root: Node<'a>) -> Self {
        let mut tree = Self::container(root.kind()).unwrap_or(Self::Closed { json: root.json(), spaced: false });
        root.visit(|member| tree.adopt(member, root.document.bytes, root.is_spaced()));
        tree
    }

    fn container(kind: Kind) -> Option<Self> {
        match kind {
            Kind::List => Some(Self::List(Vec::new())),
            Kind::Object => Some(Self::Object(Box::new(IndexMap::with_capacity(14)))),
            _ => None,
        }
    }

    fn adopt(&mut self, member: Member, json: &'a [u8], spaced: bool) {
        let value = Self::Closed { json: member.value.of(json), spaced };
        match self {
            Self::List(elements) => elements.push(value),
            Self::Object(fields) => _ = fields.insert(text::unescape(member.key.of(json)), value),
            Self::Closed { .. } => {}
        }
    }

    fn open(&mut self) -> &mut Self {
        if let Self::Closed { json, spaced } = *self
            && let Some(container) = Self::container(Kind::of(json))
        {
            *self = container;
            // It was validated, so this scan cannot fail.
            _ = scan(json, 0, |member| self.adopt(member, json, spaced));
        }
        self
    }

    fn kind(&self) -> Kind {
        match self {
            Self::Closed { json, .. } => Kind::of(json),
            Self::List(_) => Kind::List,
            Self::Object(_) => Kind::Object,
        }
    }

    fn put(&mut self, pointer: &'a Pointer, json: &'a [u8], merge: bool) -> Result<(), String> {
        let scanned = validate(json, |_| ()).map_err(|fault| format!("the value is not JSON: {fault}"))?;
        let value = Self::Closed { json: scanned.span.of(json), spaced: scanned.spaced };
        let target = pointer.tokens.iter().try_fold(self, |tree, token| tree.make(token))?;
        match (merge && target.kind() == Kind::Object, value.kind()) {
            (false, _) => *target = value,
            (true, Kind::Object) => target.merge(value),
            (true, Kind::Null) => {}
            (true, kind) => return Err(format!("{} cannot be merged into an object", kind.name())),
        }
        Ok(())
    }

    /// The member that `token` names, which is null if it had to be made.
    fn make(&mut self, token: &'a str) -> Result<&mut Self, String> {
        if self.kind() == Kind::Null {
            *self = if token == "-" { Self::List(Vec::new()) } else { Self::Object(Box::default()) };
        }
        match self.open() {
            Self::Object(fields) => Ok(fields.entry(token.as_bytes().into()).or_insert(Self::NULL)),
            Self::List(elements) => {
                let length = elements.len();
                let position = if token == "-" { Some(length) } else { position(token) };
                if position == Some(length) {
                    elements.push(Self::NULL);
                }
                let element = position.and_then(|position| elements.get_mut(position));
                element.ok_or_else(|| format!("a list of {length} has no place `{token}`; `-` appends"))
            }
            scalar => Err(format!("{} cannot hold `{token}`", scalar.kind().name())),
        }
    }

    fn merge(&mut self, mut other: Self) {
        if (self.kind(), other.kind()) == (Kind::Object, Kind::Object)
            && let (Self::Object(fields), Self::Object(others)) = (self.open(), other.open())
        {
            return others.drain(..).for_each(|(key, value)| fields.entry(key).or_insert(Self::NULL).merge(value));
        }
        *self = other;
    }

    fn remove(&mut self, tokens: &[String]) {
        let Some((token, rest)) = tokens.split_first() else { return *self = Self::NULL };
        let member = match (self.open(), position(token)) {
            (Self::Object(fields), _) if rest.is_empty() => return drop(fields.shift_remove(token.as_bytes())),
            (Self::Object(fields), _) => fields.get_mut(token.as_bytes()),
            (Self::List(elements), Some(at)) if rest.is_empty() && at < elements.len() => {
                return drop(elements.remove(at));
            }
            (Self::List(elements), Some(at)) => elements.get_mut(at),
            _ => None,
        };
        if let Some(member) = member {
            member.remove(rest);
        }
    }

    fn write(&self, out: &mut Vec<u8>) {
        match self {
            Self::Closed { json, spaced } => text::copy(json, *spaced, out),
            Self::List(elements) => {
                out.push(b'[');
                for element in elements {
                    element.write(out);
                    out.push(b',');
                }
                text::close(b']', out);
            }
            Self::Object(fields) => {
                out.push(b'{');
                for (key, value) in fields.iter() {
                    text::quote(&text::as_text(Cow::Borrowed(key)), out);
                    out.push(b':');
                    value.write(out);
                    out.push(b',');
                }
                text::close(b'}', out);
            }
        }
    }
}
