//! MiniJinja's spelling.

use std::ops::Range;

use minijinja::machinery::ast::{self, Expr, Stmt};
use minijinja::machinery::{self, Span, Token};
use minijinja::syntax::SyntaxConfig;

use super::calls::CAPTURED;
use super::rewrite::Code;
use super::{Block, Flow, Node, Rewriter, Source, Statement, Use};
use crate::CompileError;
use crate::error::Tag;

pub fn parse(rewriter: &mut Rewriter<'_>) -> Result<Vec<Node>, CompileError> {
    let source = rewriter.source;
    let syntax = SyntaxConfig::builder().keep_trailing_newline(true).build();
    let syntax = syntax.map_err(|error| source.syntax_error(&error))?;
    let mut reader = Reader { tags: tags(source, syntax.clone()), rewriter, can_jump: false };
    let template = machinery::parse(&source.text, "", syntax).map_err(|error| {
        let tag = reader.tag_at(error.range().map_or(source.text.len(), |range| range.start));
        source.syntax_error(&error).at(&tag)
    })?;
    reader.nodes(&[template])
}

/// Where each `{{ }}` and `{% %}` lies.
fn tags(source: &Source, syntax: SyntaxConfig) -> Vec<Range<usize>> {
    let (mut tags, mut open) = (Vec::new(), None);
    for (token, span) in machinery::tokenize(&source.text, false, syntax).map_while(Result::ok) {
        match token {
            Token::VariableStart | Token::BlockStart => open = Some(span.start_offset as usize),
            Token::VariableEnd | Token::BlockEnd => {
                tags.extend(open.take().map(|start| start..span.end_offset as usize))
            }
            _ => {}
        }
    }
    tags.extend(open.map(|start| source.rest_of_line(start)));
    tags
}

struct Reader<'a, 'r> {
    rewriter: &'r mut Rewriter<'a>,
    tags: Vec<Range<usize>>,
    /// MiniJinja loses track of its frames when `break` or `continue` leaves any block but an `if`.
    can_jump: bool,
}

impl Reader<'_, '_> {
    fn tag_at(&self, offset: usize) -> Tag {
        let started = &self.tags[..self.tags.partition_point(|tag| tag.start <= offset)];
        let source = self.rewriter.source;
        source.tag(started.last().cloned().unwrap_or_else(|| source.rest_of_line(0)))
    }

    fn nodes(&mut self, statements: &[Stmt<'_>]) -> Result<Vec<Node>, CompileError> {
        let mut nodes = Vec::new();
        for statement in statements {
            let tag = self.tag_at(span(statement).start_offset as usize);
            self.statement(statement, &tag, &mut nodes).map_err(|error| error.at(&tag))?;
        }
        Ok(nodes)
    }

    fn body(&mut self, statements: &[Stmt<'_>], can_jump: bool) -> Result<Vec<Node>, CompileError> {
        let outer = std::mem::replace(&mut self.can_jump, can_jump);
        self.nodes(statements).inspect(|_| self.can_jump = outer)
    }

    fn statement(&mut self, statement: &Stmt<'_>, tag: &Tag, nodes: &mut Vec<Node>) -> Result<(), CompileError> {
        match statement {
            Stmt::Template(template) => nodes.extend(self.nodes(&template.children)?),
            Stmt::EmitRaw(text) => self.rewriter.source.literal(text.raw, nodes),
            Stmt::EmitExpr(emit) => nodes.push(self.print(&emit.expr, tag)?),
            Stmt::IfCond(branch) => {
                let condition = self.rewriter.code(&branch.expr, Use::Computed)?;
                nodes.push(Node::branch(
                    &condition,
                    self.nodes(&branch.true_body)?,
                    self.nodes(&branch.false_body)?,
                    tag,
                ));
            }
            Stmt::ForLoop(each) => nodes.push(self.each(each, tag)?),
            Stmt::WithBlock(with) => nodes.push(self.with(with, tag)?),
            Stmt::Set(set) => {
                let (target, value) = self.assignment(&set.target, &set.expr)?;
                nodes.push(Node::set(&target, &value, tag));
            }
            Stmt::SetBlock(set) => {
                nodes.push(self.capture(&set.body, tag)?);
                let value = set.filter.as_ref().map(|filter| self.rewriter.code(filter, Use::Bound)).transpose()?;
                nodes.push(Node::set(&self.target(&set.target)?, value.as_deref().unwrap_or(CAPTURED), tag));
            }
            Stmt::FilterBlock(block) => {
                nodes.extend([self.capture(&block.body, tag)?, self.print(&block.filter, tag)?])
            }
            Stmt::Break(_) | Stmt::Continue(_) if !self.can_jump => {
                return Err(CompileError::new("this must be right inside a loop, or inside an `if` there"));
            }
            Stmt::Break(_) => nodes.push(Node::Jump(Statement::new("break", tag))),
            Stmt::Continue(_) => nodes.push(Node::Jump(Statement::new("continue", tag))),
            _ => {
                let error = CompileError::new("this statement is not supported");
                return Err(error.help("a template can use `if`, `for`, `set`, `with`, `filter` and `raw`"));
            }
        }
        Ok(())
    }

    fn print(&mut self, expr: &Expr<'_>, tag: &Tag) -> Result<Node, CompileError> {
        // The idiom `{{ "," if not loop.last }}` means punctuation, not a JSON string.
        if let Expr::IfExpr(choice) = expr
            && let Some(then) = separator(Some(&choice.true_expr))
            && let Some(otherwise) = separator(choice.false_expr.as_ref())
        {
            let condition = self.rewriter.code(&choice.test_expr, Use::Computed)?;
            return Ok(Node::branch(&condition, vec![then], vec![otherwise], tag));
        }
        self.rewriter.print(expr, tag).map(Node::Print)
    }

    fn each(&mut self, each: &ast::ForLoop<'_>, tag: &Tag) -> Result<Node, CompileError> {
        if each.recursive {
            return Err(CompileError::new("recursive loops are not supported"));
        }
        let values = self.rewriter.code(&each.iter, Use::Bound)?;
        let outer = self.rewriter.locals.len();
        let mut header = format!("{} in {values}|__each", self.target(&each.target)?);
        if let Some(filter) = &each.filter_expr {
            header = format!("{header} if {}", self.rewriter.code(filter, Use::Computed)?);
        }
        self.rewriter.declare("loop")?;
        let body = self.body(&each.body, true)?;
        self.rewriter.locals.truncate(outer);
        Ok(Node::each(&header, body, self.nodes(&each.else_body)?, tag))
    }

    fn with(&mut self, with: &ast::WithBlock<'_>, tag: &Tag) -> Result<Node, CompileError> {
        let outer = self.rewriter.locals.len();
        let mut body = Vec::new();
        for (target, value) in &with.assignments {
            let (target, value) = self.assignment(target, value)?;
            body.push(Node::set(&target, &value, tag));
        }
        body.extend(self.body(&with.body, false)?);
        self.rewriter.locals.truncate(outer);
        Ok(Node::Block(Block { flow: Flow::Branch, arms: vec![(Statement::new("with", tag), body)], end: "endwith" }))
    }

    fn capture(&mut self, body: &[Stmt<'_>], tag: &Tag) -> Result<Node, CompileError> {
        let arms = vec![(Statement::new(format!("set {CAPTURED}"), tag), self.body(body, false)?)];
        Ok(Node::Block(Block { flow: Flow::Capture, arms, end: "endset" }))
    }

    fn assignment(&mut self, target: &Expr<'_>, value: &Expr<'_>) -> Result<(String, String), CompileError> {
        let value = self.rewriter.code(value, Use::Bound)?;
        Ok((self.target(target)?, value))
    }

    fn target(&mut self, target: &Expr<'_>) -> Code {
        match target {
            Expr::Var(variable) => self.rewriter.declare(variable.id),
            Expr::List(targets) => {
                let targets = targets.items.iter().map(|target| self.target(target).map(|code| code + ","));
                Ok(format!("({})", targets.collect::<Result<String, _>>()?))
            }
            Expr::GetAttr(access) if let Expr::Var(namespace) = &access.expr => {
                Ok(format!("{}.{}", self.rewriter.local(namespace.id)?, access.name))
            }
            _ => Err(CompileError::new("only a variable or a namespace's field can be assigned to")),
        }
    }
}

/// The literal text of one side of a choice, if that is a comma or nothing.
fn separator(side: Option<&Expr<'_>>) -> Option<Node> {
    let text = match side {
        Some(Expr::Const(constant)) => constant.value.as_str().filter(|text| matches!(text.trim(), "," | ""))?,
        Some(_) => return None,
        None => "",
    };
    Some(Node::Text(text.into()))
}

fn span(statement: &Stmt<'_>) -> Span {
    macro_rules! of {
        ($($variant:ident)*) => { match statement { $(Stmt::$variant(inner) => inner.span(),)* } };
    }
    of!(Template EmitExpr EmitRaw ForLoop IfCond WithBlock Set SetBlock AutoEscape FilterBlock Block Import FromImport
        Extends Include Macro CallBlock Continue Break Do)
}
