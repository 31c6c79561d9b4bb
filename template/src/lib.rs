//! Templates, conditions and lazy JSON for pipe.
//!
//! At load, either spelling is read into one tree (`syntax`) and each placeholder is given the
//! escape for its place (`output`). A tree of literals and bare paths is then rendered directly;
//! any other is rewritten for MiniJinja (`vm`). Both read the body through `json`, which validates
//! it once and hands out slices, and both print and compare through `value`.

mod compiler;
mod error;
mod expression;
mod json;
mod output;
mod path;
mod scope;
mod syntax;
mod template;
mod value;
mod vm;

pub use compiler::{Compiler, Site};
pub use error::{CompileError, RenderError};
pub use expression::{Condition, Expr};
pub use json::{Edit, Elements, Pointer, edit};
pub use scope::{Content, Scope};
pub use template::{Rendered, Template};
pub use vm::parse_time;
