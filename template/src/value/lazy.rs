//! Parts of a JSON document as MiniJinja values.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use minijinja::value::{Enumerator, Object, ObjectRepr};
use minijinja::{Error, Value};

use super::{Form, is_missing};
use crate::json::{Holder, Kind, Node, Span, text};

/// An object or list that is still a slice of its document, or a number in the exact form.
pub struct Lazy {
    holder: Arc<dyn Holder>,
    span: Span,
}

/// `holder` gives the owner of the node's document, should the value have to keep it.
pub fn from_node(node: Node<'_>, form: Form, holder: impl FnOnce() -> Arc<dyn Holder>) -> Value {
    match node.kind() {
        Kind::Null => ().into(),
        Kind::Bool => (node.json() == b"true").into(),
        Kind::String => text::as_text(node.text()).into(),
        Kind::Number if form == Form::Plain => super::number(&text::as_text(node.json().into())).into(),
        _ => Value::from_object(Lazy { holder: holder(), span: node.span }),
    }
}

#[inline]
pub fn member<'a>(node: Node<'a>, key: &Value) -> Option<Node<'a>> {
    match key.as_str() {
        Some(name) => node.field(name),
        None => node.element(key.as_i64().filter(|_| key.is_number())?),
    }
}

/// `parent[key]`, where a missing parent or key gives itself.
pub fn item(parent: &Value, key: &Value, form: Form) -> Result<Value, Error> {
    if let Some(missing) = [parent, key].into_iter().find(|value| is_missing(value)) {
        return Ok(missing.clone());
    }
    match parent.downcast_object_ref::<Lazy>() {
        Some(lazy) => Ok(member(lazy.node(), key).map(|node| lazy.child(node.span, form)).unwrap_or_default()),
        None => parent.get_item(key).map(|value| form.apply(value)),
    }
}

/// What a loop over `value` sees, with numbers in the exact form.
pub fn elements(value: &Value) -> Value {
    match value.downcast_object::<Lazy>() {
        Some(list) if list.node().kind() == Kind::List => {
            Value::make_iterable(move || list.clone().elements(Form::Exact))
        }
        _ if is_missing(value) => Value::UNDEFINED,
        _ => value.clone(),
    }
}

/// An object's keys and values, with numbers in the exact form.
pub fn fields(value: &Value) -> Option<Box<dyn Iterator<Item = (Value, Value)> + Send + Sync>> {
    let object = value.as_object().filter(|object| object.repr() == ObjectRepr::Map)?;
    match value.downcast_object::<Lazy>() {
        Some(lazy) => Some(Box::new(lazy.fields(Form::Exact))),
        None => object.try_iter_pairs(),
    }
}

impl Lazy {
    pub fn node(&self) -> Node<'_> {
        self.holder.document().node(self.span)
    }

    pub fn child(&self, span: Span, form: Form) -> Value {
        from_node(self.holder.document().node(span), form, || self.holder.clone())
    }

    pub(super) fn number(&self) -> Option<Value> {
        (self.node().kind() == Kind::Number).then(|| self.child(self.span, Form::Plain))
    }

    fn elements(self: Arc<Self>, form: Form) -> impl DoubleEndedIterator<Item = Value> + Send + Sync {
        let level = self.node().level();
        (0..level.members().len()).map(move |position| self.child(level.members()[position].value, form))
    }

    fn fields(self: Arc<Self>, form: Form) -> impl DoubleEndedIterator<Item = (Value, Value)> + Send + Sync {
        let level = self.node().level();
        (0..level.fields(self.holder.document()).len()).map(move |position| {
            let (key, span) = level.fields(self.holder.document()).get_index(position).unzip();
            let key = key.map(|key| text::as_text(Cow::Borrowed(key)));
            (key.into(), span.map(|span| self.child(*span, form)).into())
        })
    }
}

impl fmt::Debug for Lazy {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&text::as_text(self.node().text()))
    }
}

impl Object for Lazy {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        match self.node().kind() {
            Kind::Object => ObjectRepr::Map,
            Kind::List => ObjectRepr::Seq,
            _ => ObjectRepr::Plain,
        }
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        member(self.node(), key).map(|node| self.child(node.span, Form::Plain))
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        match self.node().kind() {
            Kind::Object => Enumerator::RevKeyValueIter(Box::new(self.clone().fields(Form::Plain))),
            Kind::List => Enumerator::RevIter(Box::new(self.clone().elements(Form::Plain))),
            _ => Enumerator::NonEnumerable,
        }
    }

    fn is_true(self: &Arc<Self>) -> bool {
        self.number().map_or_else(|| !self.node().inside().trim_ascii_start().is_empty(), |number| number.is_true())
    }

    fn render(self: &Arc<Self>, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, formatter)
    }
}
