use std::sync::Arc;

use pipe_api::{Context, Error, Output, OutputSpec, OutputTraits, Request, Written, async_trait};

pub struct Discard;

#[async_trait]
impl OutputSpec for Discard {
    fn traits(&self) -> OutputTraits {
        OutputTraits { max_count: 8192, keeps_order: true, timeout: None, ..OutputTraits::default() }
    }

    async fn open(&self, _: &Context) -> Result<Box<dyn Output>, Error> {
        Ok(Box::new(Self))
    }
}

#[async_trait]
impl Output for Discard {
    async fn write(&self, batch: &[Arc<Request>]) -> Vec<Written> {
        vec![Ok(None); batch.len()]
    }
}
