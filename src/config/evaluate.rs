//! Evaluates HCL expressions. Unlike a general evaluator it keeps each value's span, and which
//! parts of a string came from `env` or `file` and so must never be read as template source.

use std::collections::HashMap;
use std::rc::Rc;

use hcl_edit::expr::{Expression, ForExpr, FuncCall, ObjectKey, Traversal, TraversalOperator};
use hcl_edit::structure::{self, Body};
use hcl_edit::template::{Directive, Element};
use pipe_api::config::{Attribute, Block, Diagnostic, Findings, Node, Span, Spanned, Text, Value};

use super::operators::{self, to_bool, to_text};
use super::{Sources, functions, suggest};

/// A failed evaluation, with what to report unless that has been done.
type Evaluated<T> = Result<T, Option<Diagnostic>>;

enum Local<'a> {
    Waiting(usize, &'a Expression),
    Evaluating,
    /// Shared, so that reading one entry of a large map does not copy it all.
    Done(Rc<Node>),
}

struct Evaluator<'a> {
    sources: &'a Sources,
    findings: &'a mut Findings,
    is_whole: bool,
    file: usize,
    locals: HashMap<&'a str, Local<'a>>,
    /// The variables of enclosing `for` expressions.
    variables: Vec<(&'a str, Node)>,
}

pub fn evaluate(bodies: &[(usize, Body)], sources: &Sources, is_whole: bool, findings: &mut Findings) -> Vec<Block> {
    let mut evaluator =
        Evaluator { sources, findings, is_whole, file: 0, locals: HashMap::new(), variables: Vec::new() };
    for (file, body) in bodies {
        evaluator.file = *file;
        body.get_blocks("locals").for_each(|locals| evaluator.declare_locals(&locals.body));
    }
    let mut blocks = Vec::new();
    for (file, body) in bodies {
        evaluator.file = *file;
        for attribute in body.attributes() {
            let error = evaluator.error(&attribute.key, "a field must be inside a block");
            evaluator.findings.diagnostics.push(error.help("to name a value, put it in `locals { ... }`".to_owned()));
        }
        for block in body.blocks() {
            if block.has_ident("locals") {
                // Errors in a local that nothing reads are errors too.
                block.body.attributes().for_each(|local| drop(evaluator.local(local.key.as_str(), Span::default())));
            } else {
                blocks.push(evaluator.block(block));
            }
        }
    }
    blocks
}

impl<'a> Evaluator<'a> {
    fn declare_locals(&mut self, body: &'a Body) {
        for block in body.blocks() {
            self.findings
                .diagnostics
                .push(self.error(&block.ident, "`locals` holds only fields; write `name = { ... }`"));
        }
        for local in body.attributes() {
            if self.locals.insert(local.key.as_str(), Local::Waiting(self.file, &local.value)).is_some() {
                let message = format!("`local.{}` is defined twice; rename one", local.key.as_str());
                self.findings.diagnostics.push(self.error(&local.key, message));
            }
        }
    }

    fn block(&mut self, block: &'a structure::Block) -> Block {
        let attributes = block.body.attributes().map(|attribute| Attribute {
            name: self.spanned(attribute.key.as_str(), &attribute.key),
            node: self.reported(&attribute.value),
        });
        Block {
            attributes: attributes.collect(),
            kind: self.spanned(block.ident.as_str(), &block.ident),
            labels: block.labels.iter().map(|label| self.spanned(label.as_str(), label)).collect(),
            blocks: block.body.blocks().map(|nested| self.block(nested)).collect(),
        }
    }

    fn reported(&mut self, expression: &'a Expression) -> Node {
        self.node(expression).unwrap_or_else(|error| {
            self.findings.diagnostics.extend(error);
            Node { value: Value::Invalid, span: self.span(expression) }
        })
    }

    fn node(&mut self, expression: &'a Expression) -> Evaluated<Node> {
        let span = self.span(expression);
        let here = |message: String| Some(Diagnostic::error(span, message));
        let value = match expression {
            Expression::Null(_) => Value::Null,
            Expression::Bool(flag) => Value::Bool(*flag.value()),
            Expression::Number(number) => operators::number(&number.value().to_string()).map_err(here)?,
            Expression::String(text) => Value::Text(Text::source(text.value())),
            Expression::StringTemplate(template) => match template.as_single_element() {
                Some(Element::Interpolation(only)) => return self.node(&only.expr),
                _ => Value::Text(self.template(template.iter())?),
            },
            Expression::HeredocTemplate(heredoc) => Value::Text(self.template(heredoc.template.iter())?),
            Expression::Array(elements) => Value::List(elements.iter().map(|element| self.reported(element)).collect()),
            Expression::Object(entries) => {
                let mut map = Vec::new();
                for (key, value) in entries.iter() {
                    let name = match key {
                        ObjectKey::Ident(name) => self.spanned(name.as_str(), name),
                        ObjectKey::Expression(name) => self.key(name)?,
                    };
                    map.push(Attribute { name, node: self.reported(value.expr()) });
                }
                Value::Map(map)
            }
            Expression::Parenthesis(inner) => return self.node(inner.inner()),
            Expression::Variable(name) => return self.variable(name.as_str(), span),
            Expression::Traversal(traversal) => return self.traverse(traversal, span),
            Expression::Conditional(choice) => {
                return if self.holds(&choice.cond_expr)? {
                    self.node(&choice.true_expr)
                } else {
                    self.node(&choice.false_expr)
                };
            }
            Expression::FuncCall(call) => self.call(call, span)?,
            Expression::UnaryOp(unary) => {
                operators::unary(*unary.operator.value(), &self.node(&unary.expr)?.value).map_err(here)?
            }
            Expression::BinaryOp(binary) => {
                let (left, right) = (self.node(&binary.lhs_expr)?, self.node(&binary.rhs_expr)?);
                operators::binary(&left.value, *binary.operator.value(), &right.value).map_err(here)?
            }
            Expression::ForExpr(comprehension) => self.comprehension(comprehension)?,
        };
        Ok(Node { value, span })
    }

    fn template(&mut self, elements: hcl_edit::template::Iter<'a>) -> Evaluated<Text> {
        let mut text = Text::default();
        for element in elements {
            match element {
                Element::Literal(literal) => text.append(Text::source(literal.value())),
                Element::Interpolation(interpolation) => text.append(self.text(&interpolation.expr)?),
                Element::Directive(directive) => match &**directive {
                    Directive::If(choice) if self.holds(&choice.if_expr.cond_expr)? => {
                        text.append(self.template(choice.if_expr.template.iter())?);
                    }
                    Directive::If(choice) => {
                        text.append(
                            self.template(Box::new(choice.else_expr.iter().flat_map(|other| other.template.iter())))?,
                        );
                    }
                    Directive::For(repeat) => {
                        let each = &repeat.for_expr;
                        let names = (each.key_var.as_ref().map(|name| name.as_str()), each.value_var.as_str());
                        self.for_each(names, &each.collection_expr, |this| {
                            text.append(this.template(each.template.iter())?);
                            Ok(())
                        })?;
                    }
                },
            }
        }
        Ok(text)
    }

    fn comprehension(&mut self, each: &'a ForExpr) -> Evaluated<Value> {
        if each.grouping {
            return Err(Some(
                self.error(&each.value_expr, "grouping with `...` is not supported; build the lists with nested `for`"),
            ));
        }
        let (mut list, mut map) = (Vec::new(), Vec::new());
        let names = (each.intro.key_var.as_ref().map(|name| name.as_str()), each.intro.value_var.as_str());
        self.for_each(names, &each.intro.collection_expr, |this| {
            if each.cond.as_ref().map_or(Ok(true), |condition| this.holds(&condition.expr))? {
                let node = this.node(&each.value_expr)?;
                match &each.key_expr {
                    Some(key) => map.push(Attribute { name: this.key(key)?, node }),
                    None => list.push(node),
                }
            }
            Ok(())
        })?;
        Ok(if each.key_expr.is_some() { Value::Map(map) } else { Value::List(list) })
    }

    fn for_each(
        &mut self,
        (key_name, value_name): (Option<&'a str>, &'a str),
        collection: &'a Expression,
        mut visit: impl FnMut(&mut Self) -> Evaluated<()>,
    ) -> Evaluated<()> {
        let pairs: Vec<(Value, Node)> = match self.node(collection)?.value {
            Value::List(nodes) => (0u64..).map(|index| Value::Number(index.into())).zip(nodes).collect(),
            Value::Map(map) => {
                map.into_iter().map(|entry| (Value::Text(Text::source(entry.name.value)), entry.node)).collect()
            }
            _ => return Err(Some(self.error(collection, "`for` needs a list or a map"))),
        };
        let outer = self.variables.len();
        pairs.into_iter().try_for_each(|(key, node)| {
            self.variables.extend(key_name.map(|name| (name, Node { value: key, span: node.span })));
            self.variables.push((value_name, node));
            let visited = visit(self);
            self.variables.truncate(outer);
            visited
        })
    }

    fn variable(&self, name: &str, span: Span) -> Evaluated<Node> {
        let found = self.variables.iter().rev().find(|(other, _)| *other == name);
        found.map(|(_, node)| node.clone()).ok_or_else(|| {
            let help = if name.starts_with(char::is_uppercase) {
                format!("a message's fields are read inside quotes: \"{{{{ {name}.field }}}}\", or \"{name}.field == 1\" in `when`")
            } else {
                format!("write \"{name}\" for text, or `local.{name}` for a local")
            };
            Some(Diagnostic::error(span, format!("unknown variable `{name}`")).help(help))
        })
    }

    fn traverse(&mut self, traversal: &'a Traversal, span: Span) -> Evaluated<Node> {
        let mut steps = traversal.operators.iter().map(|operator| operator.value());
        let root = match &traversal.expr {
            Expression::Variable(root) if root.as_str() == "local" => match steps.next() {
                Some(TraversalOperator::GetAttr(name)) => self.local(name.as_str(), span)?,
                _ => return Err(Some(Diagnostic::error(span, "read a local as `local.NAME`"))),
            },
            root => Rc::new(self.node(root)?),
        };
        let mut node = &*root;
        for step in steps {
            let key = match step {
                TraversalOperator::GetAttr(name) => name.to_string(),
                TraversalOperator::Index(index) => self.text(index)?.expose(),
                TraversalOperator::LegacyIndex(index) => index.value().to_string(),
                _ => {
                    return Err(Some(Diagnostic::error(
                        span,
                        "`*` is not supported; write `[for x in list : x.name]`",
                    )));
                }
            };
            node = operators::member(&node.value, &key).ok_or_else(|| {
                (!node.value.is_unknown()).then(|| Diagnostic::error(span, "there is no such key or index"))
            })?;
        }
        match &node.value {
            Value::Invalid => Err(None),
            // An error in a template is shown where the template is written.
            Value::Text(text) if text.has_placeholders() => Ok(node.clone()),
            _ => Ok(Node { span, value: node.value.clone() }),
        }
    }

    fn local(&mut self, name: &'a str, span: Span) -> Evaluated<Rc<Node>> {
        match self.locals.get(name) {
            Some(Local::Done(node)) => Ok(node.clone()),
            Some(Local::Evaluating) => Err(Some(Diagnostic::error(span, format!("`local.{name}` depends on itself")))),
            Some(&Local::Waiting(file, expression)) => {
                self.locals.insert(name, Local::Evaluating);
                let outer = (std::mem::replace(&mut self.file, file), std::mem::take(&mut self.variables));
                let node = Rc::new(self.reported(expression));
                (self.file, self.variables) = outer;
                self.locals.insert(name, Local::Done(node.clone()));
                Ok(node)
            }
            None => Err(self.is_whole.then(|| {
                let help = suggest(self.findings, name, self.locals.keys().copied());
                Diagnostic::error(span, format!("there is no `local.{name}`")).help(help)
            })),
        }
    }

    fn call(&mut self, call: &'a FuncCall, span: Span) -> Evaluated<Value> {
        let mut arguments = call.args.iter().map(|argument| self.node(argument)).collect::<Evaluated<Vec<_>>>()?;
        let is_list = |last: &mut Node| call.args.expand_final() && matches!(last.value, Value::List(_));
        if let Some(Node { value: Value::List(rest), .. }) = arguments.pop_if(is_list) {
            arguments.extend(rest);
        }
        let folder = self.sources.folder(self.file);
        functions::call(call.name.name.as_str(), functions::Call { arguments, span, folder, findings: self.findings })
            .map_err(Some)
    }

    fn text(&mut self, expression: &'a Expression) -> Evaluated<Text> {
        to_text(&self.node(expression)?.value).map_err(|message| Some(self.error(expression, message)))
    }

    fn key(&mut self, expression: &'a Expression) -> Evaluated<Spanned<String>> {
        Ok(Spanned { value: self.text(expression)?.expose(), span: self.span(expression) })
    }

    fn holds(&mut self, expression: &'a Expression) -> Evaluated<bool> {
        to_bool(&self.node(expression)?.value).map_err(|message| Some(self.error(expression, message)))
    }

    fn span(&self, syntax: &impl hcl_edit::Span) -> Span {
        let range = syntax.span().unwrap_or_default();
        Span { file: self.file, start: range.start, end: range.end }
    }

    fn spanned(&self, text: &str, syntax: &impl hcl_edit::Span) -> Spanned<String> {
        Spanned { value: text.to_owned(), span: self.span(syntax) }
    }

    fn error(&self, syntax: &impl hcl_edit::Span, message: impl std::fmt::Display) -> Diagnostic {
        Diagnostic::error(self.span(syntax), message)
    }
}
