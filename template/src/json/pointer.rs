use std::fmt;

use super::{Kind, MAX_DEPTH, Node};

/// A JSON Pointer (RFC 6901), such as `/items/0/sku`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pointer {
    pub(super) tokens: Vec<String>,
}

impl Pointer {
    pub fn parse(text: &str) -> Result<Self, String> {
        if !text.is_empty() && !text.starts_with('/') {
            return Err("a JSON Pointer starts with `/`, as in `/customer/name`".into());
        }
        if text.split('~').skip(1).any(|after| !after.starts_with(['0', '1'])) {
            return Err("in a JSON Pointer, write `~0` for `~` and `~1` for `/`".into());
        }
        let tokens: Vec<_> = text.split('/').skip(1).map(|token| token.replace("~1", "/").replace("~0", "~")).collect();
        if tokens.len() > MAX_DEPTH {
            return Err(format!("a JSON Pointer has at most {MAX_DEPTH} levels"));
        }
        Ok(Self { tokens })
    }

    pub(crate) fn tokens(&self) -> impl Iterator<Item = (&str, Option<usize>)> {
        self.tokens.iter().map(|token| (token.as_str(), position(token)))
    }

    pub(crate) fn find<'a>(&self, root: Node<'a>) -> Option<Node<'a>> {
        self.tokens.iter().try_fold(root, |node, token| match node.kind() {
            Kind::List => node.element(position(token)?.try_into().ok()?),
            _ => node.field(token),
        })
    }
}

impl fmt::Display for Pointer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.tokens.iter().try_for_each(|token| write!(formatter, "/{}", token.replace('~', "~0").replace('/', "~1")))
    }
}

/// The place in a list that a token names: digits without a sign or a leading zero.
pub(super) fn position(token: &str) -> Option<usize> {
    if token == "0" || !token.starts_with(['0', '+']) { token.parse().ok() } else { None }
}
