//! A step's shaping fields, applied to its input.

use bytes::Bytes;
use pipe_api::{Headers, Reply};
use pipe_template::{Content, Edit, RenderError, Scope, Template};

use crate::engine::output::TRACE_HEADERS;
use crate::plan::Shape;

pub const CONTENT_TYPE: &str = "Content-Type";
pub const JSON: &[u8] = b"application/json";

/// The message between two steps.
#[derive(Clone)]
pub struct Draft {
    pub scope: Scope,
    /// Its headers came over HTTP.
    pub from_http: bool,
    /// The headers that a `transform` set, which go to any output.
    pub own_headers: Vec<String>,
}

/// What a step made of its input.
pub struct Shaped<'a> {
    /// With only the step's own headers.
    pub content: Content,
    shape: &'a Shape,
    input: &'a Scope,
    pub has_new_body: bool,
}

pub fn apply<'a>(shape: &'a Shape, input: &'a Scope) -> Result<Shaped<'a>, RenderError> {
    let mut content = match &shape.body {
        Some(template) => template.render(input).map(|body| Content {
            body: body.bytes,
            is_json: body.is_json,
            ..Content::default()
        })?,
        None => Content {
            body: input.body().clone(),
            tombstone: input.is_tombstone(),
            is_json: input.known_json(),
            ..Content::default()
        },
    };
    // A tombstone has no body to edit, and must stay one.
    let edits = shape.edits_body() && !content.tombstone;
    if edits {
        let mut edits = Vec::with_capacity(shape.set.len() + shape.remove.len());
        for (pointer, value) in &shape.set {
            edits.push(Edit::Set(pointer, value.render_json(input)?));
        }
        edits.extend(shape.remove.iter().map(Edit::Remove));
        let templated = shape.body.as_ref().map(|_| input.with_content(content.clone()));
        content.body = pipe_template::edit(templated.as_ref().unwrap_or(input), &edits)?;
        content.is_json = true;
    }
    content.key = match &shape.key {
        Some(key) => key.render_key(input)?,
        None => input.key().cloned(),
    };
    add_headers(&mut content.headers, &shape.headers, input)?;
    if let Some(content_type) = shape.content_type.as_ref().filter(|_| content.headers.get(CONTENT_TYPE).is_none()) {
        content.headers.push(CONTENT_TYPE, content_type.as_bytes());
    }
    Ok(Shaped { content, shape, input, has_new_body: edits || shape.body.is_some() })
}

/// Renders the headers that are not set yet.
pub fn add_headers(headers: &mut Headers, templates: &[(String, Template)], input: &Scope) -> Result<(), RenderError> {
    for (name, template) in templates {
        if headers.get(name).is_none() {
            headers.push(name, template.render_text(input)?.as_bytes());
        }
    }
    Ok(())
}

impl<'a> Shaped<'a> {
    pub fn sets_key(&self) -> bool {
        self.shape.key.is_some()
    }

    /// The body's type where the step names none, if that is known without looking at it.
    pub fn implied_type(&self) -> Option<&'a [u8]> {
        match self.has_new_body {
            true => self.content.is_json.then_some(JSON),
            false => self.input.headers().get(CONTENT_TYPE),
        }
    }

    /// HTTP wants a type for every body.
    pub fn add_http_type(&mut self) {
        let Content { body, headers, .. } = &self.content;
        if body.is_empty() || headers.get(CONTENT_TYPE).is_some() {
            return;
        }
        let is_json = || match self.has_new_body {
            true => {
                matches!(body.trim_ascii_start().first(), Some(b'{' | b'['))
                    && self.input.with_content(self.content.clone()).is_json()
            }
            false => self.input.is_json(),
        };
        let is_printable = |content_type: &&[u8]| content_type.iter().all(|byte| (b' '..=b'~').contains(byte));
        let content_type = self.implied_type().filter(is_printable).unwrap_or_else(|| match str::from_utf8(body) {
            _ if is_json() => JSON,
            Ok(_) => b"text/plain; charset=utf-8",
            Err(_) => b"application/octet-stream",
        });
        self.content.headers.push(CONTENT_TYPE, content_type);
    }
}

impl Draft {
    /// The message as the steps after a `transform` see it.
    pub fn transformed(&self, shaped: Shaped<'_>) -> Self {
        let mut headers = self.scope.headers().clone();
        if shaped.has_new_body {
            retype(&mut headers, shaped.content.is_json);
        }
        let mut own_headers = self.own_headers.clone();
        for (name, value) in shaped.content.headers.iter() {
            headers.set(name, value);
            own_headers.push(name.to_owned());
        }
        Self {
            scope: self.scope.with_content(Content { headers, ..shaped.content }),
            from_http: self.from_http,
            own_headers,
        }
    }

    /// The same message with another body.
    pub fn with_body(&self, body: Bytes, is_json: bool, tombstone: bool, key: Option<Bytes>) -> Self {
        let mut headers = self.scope.headers().clone();
        if body != self.scope.body() {
            retype(&mut headers, is_json);
        }
        Self { scope: self.scope.with_content(Content { body, tombstone, is_json, key, headers }), ..self.clone() }
    }

    /// An output's reply, which keeps the message's key and stays in its trace.
    pub fn replied(&self, reply: &Reply, from_http: bool) -> Self {
        let mut headers = reply.headers.clone();
        for (name, value) in TRACE_HEADERS.iter().filter_map(|name| Some((name, self.scope.headers().get(name)?))) {
            headers.set(name, value);
        }
        let content =
            Content { body: reply.body.clone(), key: self.scope.key().cloned(), headers, ..Content::default() };
        Self { scope: self.scope.with_content(content), from_http, own_headers: Vec::new() }
    }
}

/// The type of the old body says nothing about a new one.
fn retype(headers: &mut Headers, is_json: bool) {
    match headers.get(CONTENT_TYPE) {
        Some(JSON) if is_json => {}
        Some(_) if is_json => headers.set(CONTENT_TYPE, JSON),
        _ => headers.remove(CONTENT_TYPE),
    }
}
