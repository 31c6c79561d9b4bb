//! pipe as a library, with an output and a template function of its own.
//!
//!   echo '{"name": "stressed"}' | cargo run --example embed -- run examples/embed/embed.conf

use std::process::ExitCode;
use std::sync::Arc;

use pipe_gateway::api::{Context, Error, Output, OutputSpec, OutputTraits, Request, Written, async_trait};
use pipe_gateway::{Gateway, Value};

/// Prints each message between two rules.
#[derive(Clone)]
struct Banner {
    rule: String,
}

#[async_trait]
impl OutputSpec for Banner {
    fn traits(&self) -> OutputTraits {
        OutputTraits::default()
    }

    async fn open(&self, _: &Context) -> Result<Box<dyn Output>, Error> {
        Ok(Box::new(self.clone()))
    }
}

#[async_trait]
impl Output for Banner {
    async fn write(&self, batch: &[Arc<Request>]) -> Vec<Written> {
        let print = |request: &Arc<Request>| {
            println!("{rule} {} {rule}", String::from_utf8_lossy(&request.body), rule = self.rule);
            Ok(None)
        };
        batch.iter().map(print).collect()
    }
}

fn main() -> ExitCode {
    let mut gateway = Gateway::new();
    gateway.providers.output("banner", |fields| Banner { rule: fields.defaulted("rule", "==", "What frames it.") });
    gateway.add_function("backwards", |arguments| match arguments {
        [Value::String(text)] => Ok(text.chars().rev().collect::<String>().into()),
        _ => Err("expected one string".into()),
    });
    gateway.main()
}
