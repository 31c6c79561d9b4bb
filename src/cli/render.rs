use std::cell::RefCell;
use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use clap::Args;
use pipe_api::config::{Place, Text};
use pipe_api::{MAX_LINE_OR_REPLY, Message, Meta, Origin};
use pipe_template::{Rendered, Scope, Site, Template};

use super::{Exit, fail, print};
use crate::Gateway;

const TOO_LONG: &str = "the message is longer than 32MiB";

#[derive(Args)]
#[command(after_help = "Example:\n  pipe render '{\"text\": \"order {{ JSON.id }}\"}' order.json")]
pub struct Render {
    /// The template's text
    #[arg(allow_hyphen_values = true)]
    template: String,
    /// The file that holds the message [default: standard input]
    file: Option<PathBuf>,
    /// Read a message a line, and write a result a line
    #[arg(long)]
    lines: bool,
    /// The result's type, which decides how values are escaped
    #[arg(long, value_name = "TYPE")]
    content_type: Option<String>,
}

struct Line(u64);

impl Origin for Line {
    fn id(&self) -> String {
        self.0.to_string()
    }

    fn meta(&self) -> Meta {
        Meta::from_iter([("line".to_owned(), self.0.into())])
    }
}

impl Render {
    pub fn execute(self, gateway: &Gateway) -> Result<(), Exit> {
        let place = Place::Body { content_type: self.content_type };
        let site = Site { first_line: 1, has_error: true, ..Site::default() };
        let template = gateway.compiler.template(&Text::source(self.template), &place, &site).map_err(|error| {
            let snippet = error.snippet.map(|snippet| format!("\n  | {snippet}")).unwrap_or_default();
            let help = error.help.map(|help| format!("\n  = help: {help}")).unwrap_or_default();
            fail(Exit::BadUsage, format!("line {} of the template: {}{snippet}{help}", error.line, error.message))
        })?;
        let reader: Box<dyn Read> = match self.file.filter(|path| path.as_os_str() != "-") {
            Some(path) => Box::new(
                File::open(&path)
                    .map_err(|error| fail(Exit::BadUsage, format!("cannot read {}: {error}", path.display())))?,
            ),
            None => Box::new(io::stdin()),
        };
        if self.lines { render_lines(&template, reader) } else { render_whole(&template, reader) }
    }
}

fn render(template: &Template, body: Bytes, line: u64, input: &Arc<str>) -> Result<Rendered, String> {
    template.render(&Scope::new(Message::new(body, Line(line)), input.clone())).map_err(|error| error.message)
}

fn unreadable(error: io::Error) -> Exit {
    fail(Exit::Failed, format!("cannot read the message: {error}"))
}

fn render_whole(template: &Template, reader: impl Read) -> Result<(), Exit> {
    let mut body = Vec::new();
    if reader.take(MAX_LINE_OR_REPLY as u64 + 1).read_to_end(&mut body).map_err(unreadable)? > MAX_LINE_OR_REPLY {
        return Err(fail(Exit::Failed, TOO_LONG));
    }
    print(render(template, body.into(), 1, &"render".into()).map_err(|error| fail(Exit::Failed, error))?.bytes)
}

fn render_lines(template: &Template, reader: impl Read) -> Result<(), Exit> {
    let (input, out, mut result) = ("render".into(), RefCell::new(Vec::new()), Ok(()));
    for line in pipe_local::lines(FlushBeforeRead { reader, out: &out }) {
        let line = line.map_err(unreadable)?;
        match if line.too_long { Err(TOO_LONG.to_owned()) } else { render(template, line.body, line.number, &input) } {
            Ok(rendered) => pipe_api::write_line(&mut out.borrow_mut(), &rendered.bytes, rendered.is_json),
            Err(error) => result = Err(fail(Exit::Failed, format!("line {}: {error}", line.number))),
        }
    }
    print(out.take()).and(result)
}

/// Writes results in bulk, yet none waits for more input.
struct FlushBeforeRead<'a, R> {
    reader: R,
    out: &'a RefCell<Vec<u8>>,
}

impl<R: Read> Read for FlushBeforeRead<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        // With nobody to write to, the input counts as ended.
        print(self.out.take()).map_or(Ok(0), |()| self.reader.read(buffer))
    }
}
