use minijinja::{Environment, Value};
use pipe_api::config::{Place, Text};

use crate::syntax::{Rewriter, Source};
use crate::value::{self, Datum};
use crate::{CompileError, Condition, Expr, RenderError, Template, vm};

/// Where a text is used.
#[derive(Clone, Debug, Default)]
pub struct Site {
    /// The line of the configuration file on which the text starts, for errors at run time.
    pub first_line: usize,
    /// The names that `Enrich` has here; `None` allows any.
    pub enrichments: Option<Vec<String>>,
    /// Whether `Error` may be read.
    pub has_error: bool,
}

/// Compiles templates and expressions, checking every name in them.
#[derive(Clone)]
pub struct Compiler {
    pub(crate) environment: Environment<'static>,
    custom: Vec<String>,
}

impl Default for Compiler {
    fn default() -> Self {
        Self { environment: vm::environment(), custom: Vec::new() }
    }
}

impl Compiler {
    /// Adds a helper, which templates call as `name(x, y)` or `x | name(y)`.
    pub fn add_function(
        &mut self,
        name: &str,
        function: impl Fn(&[serde_json::Value]) -> Result<serde_json::Value, String> + Send + Sync + 'static,
    ) {
        let (function, label) = (std::sync::Arc::new(function), name.to_owned());
        let call = move |arguments: &[Value]| -> Result<Value, minijinja::Error> {
            let fail = |reason: String| RenderError::new(format!("`{label}` failed: {reason}"));
            let convert =
                |value| serde_json::from_slice(&Datum::of(value).to_json()?).map_err(|error| fail(error.to_string()));
            let arguments = arguments.iter().map(convert).collect::<Result<Vec<_>, RenderError>>()?;
            Ok(value::from_serde(function(&arguments).map_err(fail)?))
        };
        self.environment.add_filter(name.to_owned(), call.clone());
        self.environment.add_function(name.to_owned(), call);
        self.custom.push(name.to_owned());
    }

    pub fn template(&self, text: &Text, place: &Place, site: &Site) -> Result<Template, CompileError> {
        Template::compile(Rewriter::new(&Source::new(text, site), self, site), place)
    }

    pub fn expr(&self, text: &Text, site: &Site) -> Result<Expr, CompileError> {
        Expr::compile(Rewriter::new(&Source::new(text, site), self, site))
    }

    pub fn condition(&self, text: &Text, site: &Site) -> Result<Condition, CompileError> {
        Condition::compile(Rewriter::new(&Source::new(text, site), self, site))
    }

    pub(crate) fn is_custom(&self, name: &str) -> bool {
        self.custom.iter().any(|custom| custom == name)
    }

    pub(crate) fn filters(&self) -> impl Iterator<Item = &str> {
        self.custom.iter().map(String::as_str).chain(vm::catalog::filters())
    }
}
