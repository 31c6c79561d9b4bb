//! Rewriting filters, tests and function calls.

use minijinja::machinery::ast::{self, CallArg, Expr};

use super::rewrite::Code;
use super::{Rewriter, Use};
use crate::value::{Comparison, Form};
use crate::vm::{self, Operand, catalog};
use crate::{CompileError, Pointer};

/// The variable that holds the text of a `filter` or `set` block.
pub const CAPTURED: &str = "__captured";

impl Rewriter<'_> {
    pub(super) fn filter(&mut self, filter: &ast::Filter<'_>, purpose: Use) -> Code {
        if !self.is_filter(filter.name) {
            return Err(CompileError::unknown("filter", filter.name, self.compiler.filters()));
        }
        self.apply(filter.name, filter.expr.as_ref(), &filter.args, purpose)
    }

    pub(super) fn call(&mut self, call: &ast::Call<'_>, purpose: Use) -> Code {
        let name = match &call.expr {
            Expr::Var(function) => function.id,
            Expr::GetAttr(method) => return self.method(method, &call.args),
            _ => return Err(CompileError::new("only a function can be called")),
        };
        if catalog::FUNCTIONS.contains(&name) || (self.compiler.is_custom(name) && call.args.is_empty()) {
            let members = if name == "dict" { purpose.of_members() } else { Use::Computed };
            let mut codes = self.arguments(&call.args, members)?;
            if let (Use::Printed, Some(CallArg::Pos(_))) = (members, call.args.first()) {
                codes[0].push_str("|__members");
            }
            return Ok(format!("{name}({})", codes.join(", ")));
        }
        match call.args.split_first() {
            _ if !self.is_filter(name) => {
                let known = self.compiler.filters().chain(catalog::FUNCTIONS.iter().copied());
                Err(CompileError::unknown("function", name, known))
            }
            Some((CallArg::Pos(subject), arguments)) => self.apply(name, Some(subject), arguments, purpose),
            _ => Err(CompileError::new(format!("`{name}` needs a value to work on"))),
        }
    }

    fn method(&mut self, method: &ast::GetAttr<'_>, arguments: &[CallArg<'_>]) -> Code {
        let name = method.name;
        if matches!((&method.expr, name), (Expr::Var(owner), "cycle" | "changed") if owner.id == "loop") {
            return Ok(format!(
                "{}.{name}({})",
                self.local("loop")?,
                self.arguments(arguments, Use::Computed)?.join(", ")
            ));
        }
        let help = match name {
            "startswith" => "write `x is startingwith('a')`".into(),
            "endswith" => "write `x is endingwith('a')`".into(),
            _ if self.is_filter(name) => format!("write `x | {name}`"),
            _ => "use a filter, as in `x | upper`".into(),
        };
        Err(CompileError::new(format!("values have no method `{}`", self.source.masked(name))).help(help))
    }

    fn is_filter(&self, name: &str) -> bool {
        self.compiler.filters().any(|known| known == name) || catalog::GO_FILTERS.contains(&name)
    }

    fn apply(&mut self, name: &str, subject: Option<&Expr<'_>>, arguments: &[CallArg<'_>], purpose: Use) -> Code {
        let is_custom = self.compiler.is_custom(name);
        let helper = catalog::HELPERS.iter().find(|helper| helper.name == name && !is_custom);
        let is_default = matches!(name, "default" | "d") && !is_custom;
        let reads_text = catalog::TEXT_FILTERS.contains(&name) && !is_custom;
        let takes_exact = is_custom || helper.is_some() || name.starts_with("__go");
        let operands = match () {
            () if is_default => purpose,
            () if takes_exact => Use::Printed,
            () => Use::Computed,
        };
        let subject = match subject {
            Some(subject) if reads_text => format!("{}|__concat('')", self.code(subject, Use::Printed)?),
            Some(subject) if matches!(name, "int" | "float") && !is_custom => {
                format!("{}|__decoded", self.code(subject, operands)?)
            }
            Some(subject) if matches!(name, "list" | "reverse") && !is_custom => self.rearranged(subject, purpose)?,
            Some(subject) => self.code(subject, operands)?,
            None => CAPTURED.to_owned(),
        };
        let mut codes = self.arguments(arguments, operands)?;
        if let Some(helper) = helper {
            helper.check_arguments(arguments.len())?;
        }
        if !is_custom {
            self.check_first_argument(name, arguments, &mut codes)?;
        }
        if matches!(name, "format" | "replace") && !is_custom {
            codes.iter_mut().filter(|code| !code.starts_with('*')).for_each(|code| code.push_str("|__formattable"));
        }
        if is_default {
            return Ok(format!("{subject}|default({})", codes.join(", ")));
        }
        let is_exact = purpose.form() == Form::Exact && !is_custom && catalog::EXACT_FILTERS.contains(&name);
        codes.insert(0, format!("'{}{name}'", if is_exact { "__exact_" } else { "" }));
        Ok(format!("{subject}|__apply({})", codes.join(", ")))
    }

    pub(super) fn test(&mut self, test: &ast::Test<'_>) -> Code {
        let name = test.name;
        if !catalog::tests().any(|known| known == name) {
            return Err(CompileError::unknown("test", name, catalog::tests()));
        }
        let subject = self.code(&test.expr, if name == "matching" { Use::Printed } else { Use::Computed })?;
        let mut codes = self.arguments(&test.args, Use::Computed)?;
        self.check_first_argument(name, &test.args, &mut codes)?;
        let sees_missing = matches!(name, "defined" | "undefined") || name == Comparison::NotEqual.name();
        if sees_missing {
            return Ok(format!("({subject} is {name}({}))", codes.join(", ")));
        }
        codes.insert(0, format!("'{name}'"));
        Ok(format!("{subject}|__test({})", codes.join(", ")))
    }

    fn arguments(&mut self, arguments: &[CallArg<'_>], purpose: Use) -> Result<Vec<String>, CompileError> {
        let code = |argument: &CallArg<'_>| match argument {
            CallArg::Pos(value) => self.code(value, purpose),
            CallArg::Kwarg(name, value) => Ok(format!("{name}={}", self.code(value, purpose)?)),
            CallArg::PosSplat(values) => Ok(format!("*{}", self.code(values, Use::Computed)?)),
            CallArg::KwargSplat(values) => Ok(format!("**{}", self.code(values, Use::Computed)?)),
        };
        arguments.iter().map(code).collect()
    }

    /// Checks a literal pattern, pointer, format or name now, rather than on the first message.
    fn check_first_argument(
        &mut self,
        name: &str,
        arguments: &[CallArg<'_>],
        codes: &mut [String],
    ) -> Result<(), CompileError> {
        let position = usize::from(matches!(name, "selectattr" | "rejectattr"));
        let Some(CallArg::Pos(argument @ Expr::Const(written))) = arguments.get(position) else { return Ok(()) };
        let is_secret = written.value.as_str().is_some_and(|text| self.source.holds_constant(text));
        let value = self.constant(argument)?.filter(|_| !(is_secret && self.source.stands_in));
        let Some(text) = value.as_ref().and_then(minijinja::Value::as_str) else { return Ok(()) };
        let checked = match name {
            "matching" | "regex_replace" | "regex_captures" => {
                vm::pattern(text).map(|pattern| codes[0] = self.operand(Operand::Constant(pattern)))
            }
            "pointer" => Pointer::parse(text).map(drop),
            "date" | "strftime" => vm::check_date_format(text),
            "map" if !is_secret && !self.is_filter(text) => {
                return Err(CompileError::unknown("filter", text, self.compiler.filters()));
            }
            "select" | "reject" | "selectattr" | "rejectattr"
                if !is_secret && !catalog::tests().any(|test| test == text) =>
            {
                return Err(CompileError::unknown("test", text, catalog::tests()));
            }
            _ => Ok(()),
        };
        checked.map_err(|reason| {
            let reason = if is_secret { "what `env` or `file` gave is not valid there".into() } else { reason };
            CompileError::new(format!("bad argument to `{name}`: {reason}"))
        })
    }
}
