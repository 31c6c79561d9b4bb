//! Evaluated configuration blocks, and how a provider declares and decodes their fields.

mod decode;
mod diagnostic;
mod fields;
mod syntax;
mod templated;

pub use decode::{ByteSize, Decode, Pem, Secret};
pub use diagnostic::{Diagnostic, closest, did_you_mean};
pub use fields::{Declaration, Fields, Findings, Label};
pub use syntax::{Attribute, Block, Node, Part, Span, Spanned, Text, Value};
pub use templated::{Place, TemplateField, Templated, literal_pieces};
