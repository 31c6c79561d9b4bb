//! Checks an expression's names, and rewrites it so that MiniJinja follows pipe's rules.
//!
//! The code that comes out calls the `__` filters of `vm::internals`. Any piece of it can be
//! followed by `|filter` without parentheses.

use minijinja::Value;
use minijinja::machinery::ast::{self, BinOpKind, CompareOpKind, Expr, UnaryOpKind};

use super::{Print, Source};
use crate::error::Tag;
use crate::output::Escape;
use crate::path::Variable;
use crate::value::{Comparison, Form};
use crate::vm::Operand;
use crate::{CompileError, Compiler, Site};

const MAX_NESTING: usize = 100;

/// What an expression's value is for, which decides its [`Form`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Use {
    Computed,
    /// Kept in a variable, which may later be printed or computed with.
    Bound,
    Printed,
}

impl Use {
    pub(super) fn form(self) -> Form {
        if self == Self::Computed { Form::Plain } else { Form::Exact }
    }

    /// The use of a list's or object's members. Only a variable's top value can be made plain later.
    pub(super) fn of_members(self) -> Self {
        if self == Self::Printed { self } else { Self::Computed }
    }
}

pub struct Rewriter<'a> {
    pub source: &'a Source,
    pub compiler: &'a Compiler,
    pub(super) site: &'a Site,
    /// What the code reads as `__0`, `__1` and so on.
    pub operands: Vec<Operand>,
    pub reads: Vec<Variable>,
    /// The constants used inside expressions, which MiniJinja's errors could quote.
    pub secrets: Vec<String>,
    pub(super) locals: Vec<String>,
    /// For names made up by the Go spelling, what was written.
    pub(super) aliases: Vec<(String, String)>,
    nesting: usize,
}

pub type Code = Result<String, CompileError>;

impl<'a> Rewriter<'a> {
    pub fn new(source: &'a Source, compiler: &'a Compiler, site: &'a Site) -> Self {
        let (operands, reads, secrets, locals, aliases) = Default::default();
        Self { source, compiler, site, operands, reads, secrets, locals, aliases, nesting: 0 }
    }

    pub(super) fn print(&mut self, expr: &Expr<'_>, tag: &Tag) -> Result<Print, CompileError> {
        let code = self.code(expr, Use::Printed)?;
        Ok(Print { code, path: self.path(expr)?, escape: Escape::Text, tag: tag.clone() })
    }

    pub fn code(&mut self, expr: &Expr<'_>, purpose: Use) -> Code {
        if self.nesting == MAX_NESTING {
            return Err(CompileError::new(format!("the expression has more than {MAX_NESTING} levels or steps")));
        }
        self.nesting += 1;
        let code = if let Some(value) = self.constant(expr)? {
            Ok(self.literal(value))
        } else if let Some(path) = self.path(expr)? {
            Ok(self.operand(Operand::Path(path, purpose.form())))
        } else {
            self.compound(expr, purpose)
        };
        self.nesting -= 1;
        code
    }

    fn compound(&mut self, expr: &Expr<'_>, purpose: Use) -> Code {
        match expr {
            Expr::Var(variable) => self.read(expr, self.local(variable.id)?, None, purpose),
            Expr::GetAttr(access) => {
                let (parent, key) = (self.code(&access.expr, Use::Computed)?, self.text(access.name));
                let key = self.literal(key);
                self.read(expr, parent, Some(key), purpose)
            }
            Expr::GetItem(access) => {
                let parent = self.code(&access.expr, Use::Computed)?;
                let key = self.code(&access.subscript_expr, Use::Computed)?;
                self.read(expr, parent, Some(key), purpose)
            }
            Expr::Slice(slice) => self.slice(slice, purpose),
            Expr::UnaryOp(unary) => Ok(match (&unary.op, self.code(&unary.expr, Use::Computed)?) {
                (UnaryOpKind::Not, operand) => format!("(not {operand})"),
                (UnaryOpKind::Neg, operand) => unless_missing("-__held(0)", &operand, ""),
            }),
            Expr::BinOp(binary) => self.binary(binary, purpose),
            Expr::Compare(chain) => self.chain(chain),
            Expr::IfExpr(choice) => {
                let (then, test) =
                    (self.code(&choice.true_expr, purpose)?, self.code(&choice.test_expr, Use::Computed)?);
                let otherwise =
                    choice.false_expr.as_ref().map(|otherwise| self.code(otherwise, purpose)).transpose()?;
                Ok(format!("({then} if {test} else {})", otherwise.as_deref().unwrap_or("''")))
            }
            Expr::Filter(filter) => self.filter(filter, purpose),
            Expr::Test(test) => self.test(test),
            Expr::Call(call) => self.call(call, purpose),
            Expr::List(list) => self.list(&list.items, purpose),
            Expr::Tuple(tuple) => self.list(&tuple.items, purpose),
            Expr::Map(map) => {
                let pair = |(key, value)| {
                    Ok(format!("{}: {}", self.code(key, Use::Computed)?, self.code(value, purpose.of_members())?))
                };
                let pairs = map.keys.iter().zip(&map.values).map(pair).collect::<Result<Vec<_>, CompileError>>()?;
                Ok(format!("{{ {} }}", pairs.join(", ")))
            }
            Expr::Const(constant) => Ok(self.literal(constant.value.clone())),
        }
    }

    /// Reads a variable, or its member at `key`, under the name by which it may be missed.
    fn read(&mut self, expr: &Expr<'_>, parent: String, key: Option<String>, purpose: Use) -> Code {
        let name = self.literal(self.written(expr).into());
        let is_exact = purpose.form() == Form::Exact;
        Ok(match key {
            Some(key) => format!("{parent}|__item({key}, {name}, {is_exact})"),
            None => format!("{parent}|__variable({name}, {is_exact})"),
        })
    }

    fn slice(&mut self, slice: &ast::Slice<'_>, purpose: Use) -> Code {
        let mut bounds = Vec::new();
        for bound in [&slice.start, &slice.stop, &slice.step] {
            bounds.push(bound.as_ref().map(|bound| self.code(bound, Use::Computed)).transpose()?.unwrap_or_default());
        }
        Ok(unless_missing(&format!("__held(0)[{}]", bounds.join(":")), &self.rearranged(&slice.expr, purpose)?, ""))
    }

    /// The operand of an operation that only picks or reorders members.
    pub(super) fn rearranged(&mut self, expr: &Expr<'_>, purpose: Use) -> Code {
        match purpose {
            Use::Printed => Ok(format!("{}|__members", self.code(expr, purpose)?)),
            _ => self.code(expr, Use::Computed),
        }
    }

    fn binary(&mut self, binary: &ast::BinOp<'_>, purpose: Use) -> Code {
        let (operator, operands) = match binary.op {
            BinOpKind::ScAnd => ("and", purpose),
            BinOpKind::ScOr => ("or", purpose),
            BinOpKind::Concat => ("~", Use::Printed),
            BinOpKind::Add => ("+", Use::Computed),
            BinOpKind::Sub => ("-", Use::Computed),
            BinOpKind::Mul => ("*", Use::Computed),
            BinOpKind::Div => ("/", Use::Computed),
            BinOpKind::FloorDiv => ("//", Use::Computed),
            BinOpKind::Rem => ("%", Use::Computed),
            BinOpKind::Pow => ("**", Use::Computed),
            _ => ("", Use::Computed),
        };
        let (left, right) = (self.code(&binary.left, operands)?, self.code(&binary.right, operands)?);
        Ok(match (comparison(&binary.op), operator) {
            (Some(comparison), _) => compare(&left, comparison, &right),
            (_, "and" | "or") => format!("({left} {operator} {right})"),
            (_, "~") => format!("{left}|__concat({right})"),
            (_, "*") => unless_missing("(__held(0) * __held(1))|__paid", &left, &right),
            _ => unless_missing(&format!("__held(0) {operator} __held(1)"), &left, &right),
        })
    }

    /// `a < b < c` is `a < b and b < c`.
    fn chain(&mut self, chain: &ast::Compare<'_>) -> Code {
        let mut left = self.code(&chain.expr, Use::Computed)?;
        let mut links = Vec::new();
        for link in &chain.ops {
            let right = self.code(&link.expr, Use::Computed)?;
            let comparison = match link.op {
                CompareOpKind::Eq => Comparison::Equal,
                CompareOpKind::Ne => Comparison::NotEqual,
                CompareOpKind::Lt => Comparison::Less,
                CompareOpKind::Lte => Comparison::LessOrEqual,
                CompareOpKind::Gt => Comparison::Greater,
                CompareOpKind::Gte => Comparison::GreaterOrEqual,
                CompareOpKind::In | CompareOpKind::NotIn => Comparison::In,
            };
            let negation = if matches!(link.op, CompareOpKind::NotIn) { "not " } else { "" };
            links.push(format!("{negation}{}", compare(&left, comparison, &right)));
            left = right;
        }
        // Repeating the middle operands doubles the code at each level of nested chains.
        match links.join(" and ") {
            code if code.len() > 1 << 20 => Err(CompileError::new("these comparisons are nested too deeply")),
            code => Ok(format!("({code})")),
        }
    }

    fn list(&mut self, elements: &[Expr<'_>], purpose: Use) -> Code {
        let elements = elements.iter().map(|element| self.code(element, purpose.of_members()));
        Ok(format!("[{}]", elements.collect::<Result<Vec<_>, _>>()?.join(", ")))
    }

    pub(super) fn literal(&mut self, value: Value) -> String {
        let is_simple =
            |text: &str| text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b" _-./[]".contains(&byte));
        match (value.as_str(), value.as_usize()) {
            (Some(text), _) if is_simple(text) => format!("'{text}'"),
            (_, Some(number)) if value.is_integer() => number.to_string(),
            _ => self.operand(Operand::Constant(value)),
        }
    }

    pub(super) fn operand(&mut self, operand: Operand) -> String {
        self.operands.push(operand);
        format!("__{}", self.operands.len() - 1)
    }
}

pub fn comparison(operator: &BinOpKind) -> Option<Comparison> {
    Some(match operator {
        BinOpKind::Eq => Comparison::Equal,
        BinOpKind::Ne => Comparison::NotEqual,
        BinOpKind::Lt => Comparison::Less,
        BinOpKind::Lte => Comparison::LessOrEqual,
        BinOpKind::Gt => Comparison::Greater,
        BinOpKind::Gte => Comparison::GreaterOrEqual,
        BinOpKind::In => Comparison::In,
        _ => return None,
    })
}

fn compare(left: &str, comparison: Comparison, right: &str) -> String {
    format!("{left}|__{}({right})", comparison.name())
}

/// Applies one of MiniJinja's own operators, unless an operand is missing, which is then the result.
fn unless_missing(operation: &str, left: &str, right: &str) -> String {
    format!("({operation} if {left}|__hold({right}) else __held(0))")
}
