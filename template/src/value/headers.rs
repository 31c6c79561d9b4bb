use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use minijinja::Value;
use minijinja::value::{Enumerator, Object};

use crate::Scope;

/// `Headers`: names compare without case, and of a repeated one the first counts.
pub fn headers(scope: &Scope) -> Value {
    Value::from_object(Headers(scope.clone()))
}

struct Headers(Scope);

impl fmt::Debug for Headers {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.headers().fmt(formatter)
    }
}

impl Object for Headers {
    fn get_value(self: &Arc<Self>, name: &Value) -> Option<Value> {
        self.0.headers().get(name.as_str()?).map(super::text_or_bytes)
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        let mut seen = HashSet::new();
        let firsts = self.0.headers().iter().filter(|(name, _)| seen.insert(name.to_ascii_lowercase()));
        let pairs: Vec<_> = firsts.map(|(name, value)| (name.into(), super::text_or_bytes(value))).collect();
        Enumerator::KeyValueIter(Box::new(pairs.into_iter()))
    }
}
