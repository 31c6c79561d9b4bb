//! `when` and `split`.

use minijinja::Value;
use minijinja::machinery::ast::{self, BinOpKind, UnaryOpKind};

use crate::error::Tag;
use crate::json::Kind;
use crate::path::Path;
use crate::syntax::{self, Rewriter, Use};
use crate::value::{self, Comparison, Datum, Form};
use crate::vm::Program;
use crate::{CompileError, Elements, RenderError, Scope};

/// An expression that decides whether a message goes on.
pub struct Condition(Evaluator);

impl Condition {
    pub(crate) fn compile(rewriter: Rewriter<'_>) -> Result<Self, CompileError> {
        Evaluator::compile(rewriter, Use::Computed).map(Self)
    }

    pub fn holds(&self, scope: &Scope) -> Result<bool, RenderError> {
        self.0.value(scope).map(|value| value.is_true())
    }
}

/// An expression that gives a list.
pub struct Expr(Evaluator);

impl Expr {
    pub(crate) fn compile(rewriter: Rewriter<'_>) -> Result<Self, CompileError> {
        Evaluator::compile(rewriter, Use::Printed).map(Self)
    }

    /// Each element as JSON. Those of a list in the body are slices of it.
    pub fn elements(&self, scope: &Scope) -> Result<Elements, RenderError> {
        let value = self.0.value(scope)?;
        let datum = Datum::of(&value);
        let list = match (datum, datum.kind()) {
            (Datum::Json(list), Kind::List) => Ok(list.to_bytes()),
            (_, kind) if kind == Kind::List || value::is_missing(&value) => datum.to_json().map(Into::into),
            (_, kind) => Err(RenderError::new(format!("expected a list, but found {}", kind.name()))),
        };
        list.map(Elements::new).map_err(|error| error.at(&self.0.tag))
    }
}

struct Evaluator {
    code: Code,
    tag: Tag,
}

enum Code {
    Direct(Term),
    Program(Box<Program>),
}

impl Evaluator {
    fn compile(mut rewriter: Rewriter<'_>, purpose: Use) -> Result<Self, CompileError> {
        let tag = rewriter.source.whole();
        let expr = syntax::expression(rewriter.source)?;
        let code = rewriter.code(&expr, purpose).map_err(|error| error.at(&tag))?;
        let code = match Term::of(&expr, &mut rewriter) {
            Some(term) => Code::Direct(term),
            None => Code::Program(Box::new(Program::expression(&code, rewriter)?)),
        };
        Ok(Self { code, tag })
    }

    fn value(&self, scope: &Scope) -> Result<Value, RenderError> {
        match &self.code {
            Code::Direct(term) => term.value(scope).map_err(|error| error.at(&self.tag)),
            Code::Program(program) => program.evaluate(scope),
        }
    }
}

/// Comparisons of bare paths and literals, joined by logic, which need no interpreter.
enum Term {
    Constant(Value),
    Path(Path),
    Not(Box<Term>),
    And(Box<[Term; 2]>),
    Or(Box<[Term; 2]>),
    Compare(Comparison, Box<[Term; 2]>),
}

impl Term {
    fn of(expr: &ast::Expr<'_>, rewriter: &mut Rewriter<'_>) -> Option<Self> {
        match expr {
            ast::Expr::UnaryOp(unary) if matches!(unary.op, UnaryOpKind::Not) => {
                Some(Self::Not(Box::new(Self::of(&unary.expr, rewriter)?)))
            }
            ast::Expr::BinOp(binary) => {
                let sides = Box::new([Self::of(&binary.left, rewriter)?, Self::of(&binary.right, rewriter)?]);
                match &binary.op {
                    BinOpKind::ScAnd => Some(Self::And(sides)),
                    BinOpKind::ScOr => Some(Self::Or(sides)),
                    operator => Some(Self::Compare(syntax::comparison(operator)?, sides)),
                }
            }
            _ => match rewriter.constant(expr).ok()? {
                Some(value) => Some(Self::Constant(value)),
                None => rewriter.path(expr).ok()?.map(Self::Path),
            },
        }
    }

    fn value(&self, scope: &Scope) -> Result<Value, RenderError> {
        Ok(match self {
            Self::Constant(value) => value.clone(),
            Self::Path(path) => path.find(scope)?.into_value(Form::Plain),
            Self::Not(term) => (!term.value(scope)?.is_true()).into(),
            Self::And(sides) | Self::Or(sides) => match sides[0].value(scope)? {
                left if left.is_true() == matches!(self, Self::Or(_)) => left,
                _ => sides[1].value(scope)?,
            },
            Self::Compare(comparison, sides) => {
                comparison.holds(&sides[0].value(scope)?, &sides[1].value(scope)?).into()
            }
        })
    }
}
