//! The variables, and paths of constant keys into them, such as `JSON.items[0].sku`.

use minijinja::Value;

use crate::json::Node;
use crate::value::{self, Datum, Form, Marked};
use crate::{RenderError, Scope, vm};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Variable {
    Raw,
    Json,
    Form,
    Headers,
    Key,
    Id,
    Timestamp,
    Meta,
    Original,
    Enrich,
    Error,
}

impl Variable {
    pub const ALL: &[(&str, Self)] = &[
        ("Raw", Self::Raw),
        ("JSON", Self::Json),
        ("Form", Self::Form),
        ("Headers", Self::Headers),
        ("Key", Self::Key),
        ("ID", Self::Id),
        ("Timestamp", Self::Timestamp),
        ("Meta", Self::Meta),
        ("Original", Self::Original),
        ("Enrich", Self::Enrich),
        ("Error", Self::Error),
    ];

    /// Those that `Original` has too.
    pub const OF_MESSAGE: &[(&str, Self)] = Self::ALL.split_at(8).0;

    pub fn named(name: &str, among: &[(&str, Self)]) -> Option<Self> {
        among.iter().find(|(known, _)| *known == name).map(|(_, variable)| *variable)
    }

    #[inline]
    fn read(self, scope: &Scope) -> Result<Found<'_>, RenderError> {
        Ok(Found::Value(match self {
            Self::Raw => return Ok(Found::Raw(scope.body_layer())),
            Self::Json => return Found::json(scope.body_layer()),
            Self::Error => return scope.error_layer().map_or(Ok(Found::Value(Value::UNDEFINED)), Found::json),
            Self::Form => scope.form().clone(),
            Self::Headers => value::headers(scope),
            Self::Key => scope.key().map(|key| value::text_or_bytes(key)).into(),
            Self::Id => scope.message().origin.id().into(),
            Self::Timestamp => vm::rfc3339(scope.message().timestamp)?.into(),
            Self::Meta => scope.meta().clone(),
            Self::Original => Value::from_pairs(Self::OF_MESSAGE.iter().map(|(name, variable)| {
                // A body that is not JSON fails only those who read `JSON`.
                let found = variable.read(scope.original()).map(|found| found.into_value(Form::Plain));
                (*name, found.unwrap_or_else(|error| minijinja::Error::from(error).into()))
            })),
            Self::Enrich => {
                let replies = scope.enrichments().map(|(name, layer)| (name, Found::reply(layer)));
                let replies: Vec<_> = replies.map(|(name, reply)| (name, reply.into_value(Form::Plain))).collect();
                Value::from_pairs(replies.into_iter().rev())
            }
        }))
    }
}

#[derive(Clone, Debug)]
enum Start {
    Current(Variable),
    Original(Variable),
    Enrichment(String),
}

#[derive(Clone, Debug)]
pub struct Path {
    start: Start,
    keys: Vec<Value>,
    /// What the path gives when it leads nowhere.
    missing: Value,
}

impl Path {
    pub fn new(variable: Variable, mut keys: Vec<Value>, written: &str) -> Self {
        let first = keys.first().and_then(Value::as_str);
        let start = match variable {
            Variable::Original => {
                first.and_then(|name| Variable::named(name, Variable::OF_MESSAGE)).map(Start::Original)
            }
            Variable::Enrich => first.map(|name| Start::Enrichment(name.to_owned())),
            _ => None,
        };
        keys.drain(..usize::from(start.is_some()));
        Self { start: start.unwrap_or(Start::Current(variable)), keys, missing: value::missing(written) }
    }

    pub fn find<'a>(&self, scope: &'a Scope) -> Result<Found<'a>, RenderError> {
        let missing = || Ok(Found::Value(self.missing.clone()));
        let mut found = match &self.start {
            Start::Current(variable) => variable.read(scope)?,
            Start::Original(variable) => variable.read(scope.original())?,
            Start::Enrichment(wanted) => match scope.enrichments().find(|(name, _)| name == wanted) {
                Some((_, layer)) => Found::reply(layer),
                None => return missing(),
            },
        };
        for key in &self.keys {
            found = match found {
                Found::Json(layer, node) if node.is_container() => match value::member(node, key) {
                    Some(member) => Found::Json(layer, member),
                    None => return missing(),
                },
                other => Found::Value(other.into_value(Form::Plain).get_item(key).unwrap_or_default()),
            };
        }
        if matches!(&found, Found::Value(value) if value.is_undefined()) { missing() } else { Ok(found) }
    }
}

/// Where a path led. Parts of a body stay borrowed from the layer that holds it.
pub enum Found<'a> {
    Json(&'a Scope, Node<'a>),
    Raw(&'a Scope),
    Value(Value),
}

impl<'a> Found<'a> {
    #[inline]
    fn json(layer: &'a Scope) -> Result<Self, RenderError> {
        Ok(layer.own_document().body()?.map_or(Self::Value(().into()), |root| Self::Json(layer, root)))
    }

    fn reply(layer: &'a Scope) -> Self {
        Self::json(layer).unwrap_or_else(|_| Self::Value(value::text_or_bytes(layer.own_document().bytes)))
    }

    #[inline]
    pub fn datum(&self) -> Datum<'_> {
        match self {
            Self::Json(_, node) => Datum::Json(*node),
            Self::Raw(layer) => Datum::Raw(layer.own_document()),
            Self::Value(value) => Datum::of(value),
        }
    }

    pub fn into_value(self, form: Form) -> Value {
        match self {
            Self::Json(layer, node) => value::from_node(node, form, || layer.holder()),
            Self::Raw(layer) => form.apply(Value::from_object(Marked::Raw(layer.holder()))),
            Self::Value(value) => value,
        }
    }
}
