//! What templates see of a message: what was received, under a layer for each later change.

use std::borrow::Cow;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use minijinja::Value;
use pipe_api::{Headers, Message};

use crate::json::{Document, Holder, Index, Kind, text};
use crate::{Pointer, RenderError, value};

/// The parts of a message that a step can change.
#[derive(Clone, Debug, Default)]
pub struct Content {
    pub body: Bytes,
    pub tombstone: bool,
    /// The body is known to be valid JSON.
    pub is_json: bool,
    pub key: Option<Bytes>,
    pub headers: Headers,
}

/// What templates see. Clones, and derived scopes that keep the body, share its JSON index.
#[derive(Clone)]
pub struct Scope(Arc<Layer>);

struct Layer {
    change: Change,
    /// Of the bytes that this layer brings, as is `form`.
    index: Index,
    form: OnceLock<Value>,
}

enum Change {
    Received { message: Message, input: Arc<str>, meta: OnceLock<Value> },
    Content { below: Scope, content: Content },
    Enrichment { below: Scope, name: Box<str>, reply: Bytes },
    Error { below: Scope, json: Bytes },
}

impl Holder for Layer {
    #[inline]
    fn document(&self) -> Document<'_> {
        let bytes = match &self.change {
            Change::Received { message, .. } => &message.body,
            Change::Content { content, .. } => &content.body,
            Change::Enrichment { reply: bytes, .. } | Change::Error { json: bytes, .. } => bytes,
        };
        Document { bytes, index: &self.index }
    }
}

impl Scope {
    pub fn new(message: Message, input: Arc<str>) -> Self {
        Self::of(Change::Received { message, input, meta: OnceLock::new() })
    }

    /// After a split, a transform or a reply. `Original` and `Enrich` stay.
    pub fn with_content(&self, content: Content) -> Self {
        Self::of(Change::Content { below: self.clone(), content })
    }

    /// Makes the reply's JSON, or else its text, `Enrich.NAME`.
    pub fn with_enrichment(&self, name: &str, reply: Bytes) -> Self {
        Self::of(Change::Enrichment { below: self.clone(), name: name.into(), reply })
    }

    pub fn with_error(&self, error: serde_json::Value) -> Self {
        Self::of(Change::Error { below: self.clone(), json: error.to_string().into() })
    }

    /// The message as it was received.
    pub fn message(&self) -> &Message {
        self.received().0
    }

    pub fn body(&self) -> &Bytes {
        self.content().map_or_else(|| &self.message().body, |content| &content.body)
    }

    pub fn key(&self) -> Option<&Bytes> {
        self.content().map_or_else(|| &self.message().key, |content| &content.key).as_ref()
    }

    pub fn headers(&self) -> &Headers {
        self.content().map_or_else(|| &self.message().headers, |content| &content.headers)
    }

    pub fn is_tombstone(&self) -> bool {
        self.content().map_or_else(|| self.message().tombstone, |content| content.tombstone)
    }

    /// Whether the body is JSON, which an empty one is not. It is validated at most once.
    pub fn is_json(&self) -> bool {
        self.known_json() || self.document().root().is_ok()
    }

    /// Whether the body is already known to be JSON.
    pub fn known_json(&self) -> bool {
        self.content().is_some_and(|content| content.is_json) || self.document().is_known_valid()
    }

    /// What `match` sees: a string's content, or the text of a number or boolean.
    pub fn pointer_text(&self, pointer: &Pointer) -> Result<Option<Cow<'_, str>>, RenderError> {
        let found = self.document().body()?.and_then(|root| pointer.find(root));
        let scalar = found.filter(|node| matches!(node.kind(), Kind::String | Kind::Number | Kind::Bool));
        Ok(scalar.map(|node| text::as_text(node.text())))
    }

    fn of(change: Change) -> Self {
        Self(Arc::new(Layer { change, index: Index::default(), form: OnceLock::new() }))
    }

    /// This layer and those below it.
    fn layers(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |scope| match &scope.0.change {
            Change::Received { .. } => None,
            Change::Content { below, .. } | Change::Enrichment { below, .. } | Change::Error { below, .. } => {
                Some(below)
            }
        })
    }

    fn content(&self) -> Option<&Content> {
        self.layers().find_map(|scope| match &scope.0.change {
            Change::Content { content, .. } => Some(content),
            _ => None,
        })
    }

    fn received(&self) -> (&Message, &str, &OnceLock<Value>) {
        match &self.0.change {
            Change::Received { message, input, meta } => (message, input, meta),
            _ => self.original().received(),
        }
    }

    pub(crate) fn original(&self) -> &Self {
        self.layers().last().unwrap_or(self)
    }

    /// The layer that brought the current body.
    #[inline]
    pub(crate) fn body_layer(&self) -> &Self {
        match &self.0.change {
            Change::Received { .. } => self,
            Change::Content { below, content } if !std::ptr::eq::<[u8]>(&*content.body, &**below.body()) => self,
            Change::Content { below, .. } | Change::Enrichment { below, .. } | Change::Error { below, .. } => {
                below.body_layer()
            }
        }
    }

    pub(crate) fn error_layer(&self) -> Option<&Self> {
        self.layers().find(|scope| matches!(scope.0.change, Change::Error { .. }))
    }

    /// The name and layer of each enrichment, the latest first.
    pub(crate) fn enrichments(&self) -> impl Iterator<Item = (&str, &Self)> {
        self.layers().filter_map(|scope| match &scope.0.change {
            Change::Enrichment { name, .. } => Some((&**name, scope)),
            _ => None,
        })
    }

    /// The current body.
    pub(crate) fn document(&self) -> Document<'_> {
        self.body_layer().own_document()
    }

    /// The bytes that this layer brings.
    #[inline]
    pub(crate) fn own_document(&self) -> Document<'_> {
        self.0.document()
    }

    pub(crate) fn holder(&self) -> Arc<dyn Holder> {
        self.0.clone()
    }

    /// How many bytes a template can read here.
    pub(crate) fn size(&self) -> usize {
        self.layers().map(|scope| scope.own_document().bytes.len()).sum()
    }

    pub(crate) fn meta(&self) -> &Value {
        let (message, input, meta) = self.received();
        meta.get_or_init(|| {
            let mut facts = message.origin.meta();
            facts.insert("input".into(), input.into());
            facts.entry("tombstone").or_insert(message.tombstone.into());
            value::from_serde(facts.into())
        })
    }

    /// The body's form fields; of a repeated name, the first.
    pub(crate) fn form(&self) -> &Value {
        self.body_layer().0.form.get_or_init(|| {
            let mut fields = indexmap::IndexMap::new();
            for (name, value) in form_urlencoded::parse(self.body().trim_ascii_end()) {
                fields.entry(name).or_insert(value);
            }
            Value::from_pairs(fields)
        })
    }
}
