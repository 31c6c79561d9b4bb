//! What a name in an expression stands for: a constant, a local variable or a path.

use minijinja::Value;
use minijinja::machinery::ast::{Expr, UnaryOpKind};

use super::Rewriter;
use crate::path::{Path, Variable};
use crate::{CompileError, value};

const ERROR_FIELDS: [&str; 7] = ["message", "stage", "pipe", "output", "attempts", "status", "body"];

fn names<'a>(variables: &[(&'a str, Variable)]) -> impl Iterator<Item = &'a str> {
    variables.iter().map(|(name, _)| *name)
}

impl Rewriter<'_> {
    /// The value of a literal, with what `env` and `file` gave put back as data.
    pub fn constant(&mut self, expr: &Expr<'_>) -> Result<Option<Value>, CompileError> {
        let elements = match expr {
            Expr::Const(constant) => {
                return Ok(Some(constant.value.as_str().map_or(constant.value.clone(), |text| self.text(text))));
            }
            Expr::Var(variable) if variable.id == "null" => return Ok(Some(().into())),
            Expr::Var(variable) if self.source.holds_constant(variable.id) => return self.bare(variable.id).map(Some),
            Expr::UnaryOp(unary) if matches!((&unary.op, &unary.expr), (UnaryOpKind::Neg, Expr::Const(_))) => {
                return Ok(expr.as_const());
            }
            Expr::List(list) => &list.items,
            Expr::Tuple(tuple) => &tuple.items,
            _ => return Ok(None),
        };
        let elements: Option<Vec<_>> =
            elements.iter().map(|element| self.constant(element)).collect::<Result<_, _>>()?;
        Ok(elements.map(Value::from))
    }

    pub(super) fn text(&mut self, text: &str) -> Value {
        self.secrets.extend(self.source.constants_in(text).filter(|secret| !secret.is_empty()).map(String::from));
        self.source.resolved(text).into()
    }

    /// A constant outside quotes is read as JSON, never as an expression.
    fn bare(&mut self, name: &str) -> Result<Value, CompileError> {
        match serde_json::from_str(&self.text(name).to_string()) {
            Ok(json) => Ok(value::from_serde(json)),
            Err(_) if self.source.stands_in => Ok(0.into()),
            Err(_) => Err(CompileError::new(
                "outside quotes, text from `env` or `file` must be a JSON value, such as a number",
            )
            .help("put quotes around it to use it as a string")),
        }
    }

    /// The path that `expr` is, if it has only constant keys and starts at one of the variables.
    pub fn path(&mut self, expr: &Expr<'_>) -> Result<Option<Path>, CompileError> {
        let (mut keys, mut start) = (Vec::new(), expr);
        let variable = loop {
            let (parent, key) = match start {
                Expr::GetAttr(access) => (&access.expr, Some(self.text(access.name))),
                Expr::GetItem(access) => (&access.expr, self.constant(&access.subscript_expr)?),
                Expr::Var(variable) => break Variable::named(variable.id, Variable::ALL),
                _ => break None,
            };
            let Some(key) = key else { break None };
            keys.insert(0, key);
            start = parent;
        };
        let Some(variable) = variable else { return Ok(None) };
        self.check_use(variable, keys.first().and_then(Value::as_str))?;
        self.reads.push(variable);
        Ok(Some(Path::new(variable, keys, &self.written(expr))))
    }

    fn check_use(&self, variable: Variable, field: Option<&str>) -> Result<(), CompileError> {
        if variable == Variable::Error && !self.site.has_error {
            return Err(CompileError::new("`Error` is only known in `on_fail`"));
        }
        let (kind, known): (_, Vec<_>) = match (variable, &self.site.enrichments) {
            (Variable::Original, _) => ("field of `Original`", names(Variable::OF_MESSAGE).collect()),
            (Variable::Error, _) => ("field of `Error`", ERROR_FIELDS.into()),
            (Variable::Enrich, Some(known)) => ("enrichment", known.iter().map(String::as_str).collect()),
            _ => return Ok(()),
        };
        let Some(field) = field.filter(|field| !known.contains(field)) else { return Ok(()) };
        let error = CompileError::unknown(kind, &crate::error::scrub(field, &self.secrets), known);
        Err(if error.help.is_some() {
            error
        } else {
            error.help("no `enrich` block runs before this; `split`, `when` and `dedupe` run before all of them")
        })
    }

    /// Brings a variable into scope, and gives its name in the rewritten code.
    pub(super) fn declare(&mut self, name: &str) -> Result<String, CompileError> {
        if name == "null" || Variable::named(name, Variable::ALL).is_some() {
            return Err(CompileError::new(format!("`{name}` cannot be assigned to")).help("choose another name"));
        }
        self.locals.push(name.to_owned());
        self.local(name)
    }

    /// A prefix keeps local variables apart from functions, and from the rewrite's own names.
    pub(super) fn local(&self, name: &str) -> Result<String, CompileError> {
        if !self.locals.iter().any(|local| local == name) {
            let known = names(Variable::ALL).chain(self.locals.iter().map(String::as_str));
            return Err(CompileError::unknown("variable", &self.source.masked(name), known));
        }
        Ok(if name == "loop" { name.to_owned() } else { format!("local_{name}") })
    }

    /// How an error names the field that `expr` reads.
    pub(super) fn written(&self, expr: &Expr<'_>) -> String {
        let aliased = self.aliases.iter().fold(spell(expr), |name, (inner, outer)| name.replace(inner, outer));
        if aliased.is_empty() { ".".into() } else { self.source.masked(&aliased) }
    }
}

fn spell(expr: &Expr<'_>) -> String {
    match expr {
        Expr::Var(variable) => variable.id.to_owned(),
        Expr::Const(constant) => format!("{:?}", constant.value),
        Expr::GetAttr(access) => format!("{}.{}", spell(&access.expr), access.name),
        Expr::GetItem(access) => format!("{}[{}]", spell(&access.expr), spell(&access.subscript_expr)),
        _ => expr.as_const().map_or_else(|| "(...)".into(), |value| value.to_string()),
    }
}
