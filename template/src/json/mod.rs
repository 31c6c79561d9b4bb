//! JSON as slices of the body: validated once, indexed on demand, never turned into a tree.

mod document;
mod edit;
mod elements;
mod pointer;
mod scan;
pub(crate) mod text;

pub(crate) use document::{Document, Holder, Index, Kind, Node, Owned};
pub use edit::{Edit, edit};
pub use elements::Elements;
pub use pointer::Pointer;
pub(crate) use scan::{Fault, MAX_DEPTH, Span, validate_bare};
