//! Translating one Go pipeline into a MiniJinja expression.

use super::{MAX_NESTING, Names};
use crate::CompileError;
use crate::path::Variable;
use crate::syntax::Rewriter;
use crate::syntax::rewrite::Code;
use crate::vm::{self, catalog};

const FUNCTIONS: &[&str] = &["printf", "print", "index", "len", "eq", "ne", "lt", "le", "gt", "ge", "and", "or", "not"];
const UNSUPPORTED: &[&str] =
    &["define", "template", "block", "break", "continue", "call", "html", "js", "slice", "println", "urlquery"];

pub struct Pipeline {
    /// The variables before `:=` or `=`.
    pub variables: Vec<String>,
    pub declares: bool,
    pub expression: String,
}

pub fn translate(text: &str, names: &Names, rewriter: &Rewriter<'_>) -> Result<Pipeline, CompileError> {
    let mut parser = Parser { rest: text, names, rewriter, nesting: 0 };
    let mut variables = Vec::new();
    while (variables.is_empty() || parser.take(",")) && parser.take("$") {
        variables.push(format!("${}", parser.name()));
    }
    let declares = parser.take(":=");
    if variables.is_empty() || !(declares || parser.take("=")) {
        (parser.rest, variables) = (text, Vec::new());
    }
    let expression = parser.pipeline()?;
    if parser.rest.is_empty() { Ok(Pipeline { variables, declares, expression }) } else { Err(parser.unexpected()) }
}

pub fn is_in_name(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

struct Parser<'a> {
    rest: &'a str,
    names: &'a Names,
    rewriter: &'a Rewriter<'a>,
    nesting: usize,
}

impl<'a> Parser<'a> {
    fn pipeline(&mut self) -> Code {
        self.nesting += 1;
        if self.nesting > MAX_NESTING {
            return Err(CompileError::new(format!("parentheses are nested deeper than {MAX_NESTING} levels")));
        }
        let mut value = self.command(None)?;
        while self.take("|") {
            value = self.command(Some(value))?;
        }
        self.nesting -= 1;
        Ok(value)
    }

    fn command(&mut self, piped: Option<String>) -> Code {
        self.rest = self.rest.trim_start();
        let start = self.rest;
        if Variable::named(super::keyword(start).0, Variable::ALL).is_some() {
            return Err(super::actions::mixed_spellings());
        }
        if let Some(function) = self.function()
            && (piped.is_some() || !self.rest.starts_with('('))
        {
            let mut arguments = if self.rest.starts_with('(') { self.parenthesized()? } else { Vec::new() };
            while !self.at_end_of_command() {
                arguments.push(self.operand()?);
            }
            return self.call(function, arguments, piped);
        }
        self.rest = start;
        let operand = self.operand()?;
        match (piped, self.at_end_of_command()) {
            (None, true) => Ok(operand),
            (None, false) => Err(self.unexpected()),
            (Some(_), _) => Err(CompileError::new("only a function can follow `|`")),
        }
    }

    fn operand(&mut self) -> Code {
        let mut value = match self.rest.chars().next() {
            Some('"' | '`') => return self.string(),
            Some('0'..='9' | '-' | '+') => return self.number(),
            Some('.') if self.rest[1..].starts_with(|next: char| next.is_ascii_digit()) => return self.number(),
            Some('.') => self.dot()?,
            Some('$') => self.variable()?,
            Some('(') => self.enclosed("(", ")")?,
            _ => self.word()?,
        };
        loop {
            value = match self.rest.chars().next() {
                Some('.') => match self.field()? {
                    name if name.is_ascii() && !name.starts_with(char::is_numeric) => format!("{value}.{name}"),
                    name => format!("{value}['{name}']"),
                },
                Some('[') => format!("{value}[{}]", self.enclosed("[", "]")?),
                Some('-') => {
                    let help = "read a key that has a dash with `index`, as in `index .JSON \"user-id\"`";
                    return Err(self.unexpected().help(help));
                }
                _ => return Ok(value),
            };
        }
    }

    fn dot(&mut self) -> Code {
        let Some(dot) = &self.names.dot else { return self.top_variable() };
        if !self.rest[1..].starts_with(is_in_name) {
            self.take(".");
        }
        Ok(dot.clone())
    }

    fn variable(&mut self) -> Code {
        self.take("$");
        match self.name() {
            "" => self.top_variable(),
            name => Ok(format!("{}.value", self.names.variable(&format!("${name}"))?)),
        }
    }

    fn top_variable(&mut self) -> Code {
        let whole = |_| CompileError::new("the message as a whole is not a value").help("write `.JSON` or `.Raw`");
        match self.field().map_err(whole)? {
            name if Variable::named(name, Variable::ALL).is_some() => Ok(name.to_owned()),
            name => Err(self.unknown("variable", name, Variable::ALL.iter().map(|(known, _)| *known))),
        }
    }

    fn field(&mut self) -> Result<&'a str, CompileError> {
        self.rest = self.rest.strip_prefix('.').ok_or_else(|| self.unexpected())?;
        Some(self.name()).filter(|name| !name.is_empty()).ok_or_else(|| self.unexpected())
    }

    /// A literal word, a function without arguments, or a call like `tojson(.JSON)`.
    fn word(&mut self) -> Code {
        if let Some(function) = self.function() {
            let arguments = if self.rest.starts_with('(') { self.parenthesized()? } else { Vec::new() };
            return self.call(function, arguments, None);
        }
        match self.name() {
            "" => Err(self.unexpected()),
            "nil" => Ok("none".into()),
            literal => Ok(literal.into()),
        }
    }

    /// Takes the next word, if it can only be a function's name.
    fn function(&mut self) -> Option<&'a str> {
        let (name, _) = super::keyword(self.rest);
        let is_literal = matches!(name, "" | "true" | "false" | "nil") || name.starts_with(char::is_numeric);
        (!is_literal && !self.rewriter.source.holds_constant(name)).then(|| self.name())
    }

    fn parenthesized(&mut self) -> Result<Vec<String>, CompileError> {
        let mut arguments = Vec::new();
        self.take("(");
        while !self.take(")") {
            if !arguments.is_empty() && !self.take(",") {
                return Err(self.unexpected());
            }
            arguments.push(self.pipeline()?);
        }
        Ok(arguments)
    }

    /// Every piece of translated code binds tightly, so it needs no parentheses of its own.
    fn enclosed(&mut self, open: &str, close: &str) -> Code {
        self.take(open);
        let inside = self.pipeline()?;
        if self.take(close) { Ok(inside) } else { Err(self.unexpected()) }
    }

    fn number(&mut self) -> Code {
        let length = self.rest.find(|next| !is_in_name(next) && !"+-.".contains(next)).unwrap_or(self.rest.len());
        let (written, rest) = self.rest.split_at(length);
        let digits = written.trim_start_matches(['+', '-']);
        let is_octal = digits.len() > 1 && digits.starts_with('0') && digits.bytes().all(|byte| byte.is_ascii_digit());
        let number = match (written.parse::<i128>(), written.parse::<f64>()) {
            (Ok(integer), _) if !is_octal => format!("({integer})"),
            (Err(_), Ok(float)) if float.is_finite() => format!("({float:?})"),
            _ => return Err(CompileError::new("a number must be written in decimal")),
        };
        self.rest = rest;
        Ok(number)
    }

    fn string(&mut self) -> Code {
        let text = match self.rest.strip_prefix('`') {
            Some(raw) => raw.split_once('`').map(|(text, rest)| (text.replace('\r', ""), rest)),
            None => {
                let mut strings = serde_json::Deserializer::from_str(self.rest).into_iter::<String>();
                strings.next().and_then(Result::ok).map(|text| (text, &self.rest[strings.byte_offset()..]))
            }
        };
        let help =
            r#"the escapes are `\"`, `\\`, `\n`, `\r`, `\t`, `\b`, `\f` and `\uXXXX`; text in backticks needs none"#;
        let (text, rest) = text.ok_or_else(|| CompileError::new("this string cannot be read").help(help))?;
        self.rest = rest;
        Ok(serde_json::Value::from(text).to_string())
    }

    fn call(&self, function: &str, mut arguments: Vec<String>, piped: Option<String>) -> Code {
        if !FUNCTIONS.contains(&function) {
            self.check_helper(function, piped.is_some())?;
            // Helpers take the value that they work on first, where Go's own functions take it last.
            let arguments: Vec<_> = piped.into_iter().chain(arguments).collect();
            return Ok(format!("{function}({})", arguments.join(", ")));
        }
        arguments.extend(piped);
        Ok(match (function, &arguments[..]) {
            ("printf", [format, raw]) if format == "\"%s\"" && matches!(&**raw, "Raw" | "Original.Raw") => raw.clone(),
            ("printf", [format, values @ ..]) => {
                if let Ok(format) = serde_json::from_str::<String>(format) {
                    vm::check_printf(&format, values.len()).map_err(CompileError::new)?;
                }
                format!("__go_printf({})", arguments.join(", "))
            }
            ("print", []) => "''".into(),
            ("print", _) | ("len", [_]) => format!("__go_{function}({})", arguments.join(", ")),
            ("index", [value, keys @ ..]) => keys.iter().fold(value.clone(), |value, key| format!("{value}[{key}]")),
            ("not", [value]) => format!("(not {value})"),
            ("and" | "or", [_, ..]) => format!("({})", arguments.join(&format!(" {function} "))),
            ("eq", [value, others @ ..]) if others.len() > 1 => format!("({value} in [{}])", others.join(", ")),
            ("eq" | "ne" | "lt" | "le" | "gt" | "ge", [left, right]) => format!("({left} is {function}({right}))"),
            _ => return Err(CompileError::new(format!("wrong number of arguments to `{function}`"))),
        })
    }

    fn check_helper(&self, name: &str, is_piped: bool) -> Result<(), CompileError> {
        let compiler = self.rewriter.compiler;
        let known = || compiler.filters().chain(["uuid", "now"]).chain(FUNCTIONS.iter().copied());
        if UNSUPPORTED.contains(&name) && !compiler.is_custom(name) {
            let help = format!("there are `if`, `range`, `with`, pipe's helpers, and `{}`", FUNCTIONS.join("`, `"));
            Err(CompileError::new(format!("Go's `{name}` is not supported")).help(help))
        } else if !known().any(|known| known == name) {
            Err(self.unknown("function", name, known()))
        } else if catalog::ORDERED_OTHERWISE_IN_SPRIG.contains(&name) && !is_piped {
            let error = CompileError::new(format!("`{name}` takes its value from a pipeline"));
            Err(error.help(format!("write `.JSON.x | {name} ...`")))
        } else {
            Ok(())
        }
    }

    fn unknown<'k>(&self, kind: &str, name: &str, known: impl Iterator<Item = &'k str>) -> CompileError {
        CompileError::unknown(kind, &self.rewriter.source.masked(name), known)
    }

    fn name(&mut self) -> &'a str {
        let (name, _) = super::keyword(self.rest);
        self.rest = &self.rest[name.len()..];
        name
    }

    fn take(&mut self, token: &str) -> bool {
        self.rest.trim_start().strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    fn at_end_of_command(&mut self) -> bool {
        self.rest = self.rest.trim_start();
        self.rest.is_empty() || self.rest.starts_with(['|', ')', ']', ','])
    }

    fn unexpected(&self) -> CompileError {
        match self.rest.trim_start().chars().next() {
            Some(next) => CompileError::new(format!("unexpected `{next}` in this action")),
            None => CompileError::new("this action ends too early"),
        }
    }
}
