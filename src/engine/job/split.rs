//! The `split` stage. Elements become jobs only as they are asked for.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use pipe_api::Answer;
use pipe_template::Content;

use super::failure::{Stop, at};
use super::shape::{CONTENT_TYPE, JSON};
use super::{Element, Ending, Job};

pub type Spread = Box<dyn Iterator<Item = Box<Job>> + Send>;

impl Job {
    pub(super) fn awaits_split(&self) -> bool {
        self.pipe.plan.split.is_some() && self.element.is_none() && self.scope.message().origin.defect().is_none()
    }

    pub(super) fn whole(self: Box<Self>) -> Spread {
        Box::new(std::iter::once(self))
    }

    /// The job's elements; or else the job itself, to fail again in its turn, where `on_fail` can take it.
    pub(super) fn spread(mut self: Box<Self>) -> Spread {
        self.follow_reload();
        let Ok(Ok(mut elements)) = catch_unwind(AssertUnwindSafe(|| self.elements())) else { return self.whole() };
        Box::new(std::iter::from_fn(move || {
            elements.next().or_else(|| {
                self.share.finish(Answer::Done(None), None);
                None
            })
        }))
    }

    /// For a message that could not be split until a reload mended the pipe.
    pub(super) fn split_one_by_one(&self) -> BoxFuture<'_, Result<Ending, Stop>> {
        async move {
            for element in self.elements()? {
                element.deliver().await;
            }
            Ok(Ending::Passed)
        }
        .boxed()
    }

    fn elements(&self) -> Result<impl Iterator<Item = Box<Self>> + use<>, Stop> {
        let split = self.pipe.plan.split.as_ref().filter(|_| self.awaits_split()).ok_or(Stop::Reloaded)?;
        let elements = split.elements(&self.scope).map_err(at("split"))?;
        let (ticket, pipe, scope, order) =
            (Arc::clone(self.ticket()), self.pipe.clone(), self.scope.clone(), self.order);
        let (key, mut headers) = (scope.key().cloned(), scope.headers().clone());
        if headers.get(CONTENT_TYPE).is_some() {
            headers.set(CONTENT_TYPE, JSON);
        }
        Ok(elements.enumerate().map(move |(index, body)| {
            let content = Content { body, tombstone: false, is_json: true, key: key.clone(), headers: headers.clone() };
            let mut job = Self::of(&ticket, &pipe, scope.with_content(content), Some(Element { index, _permit: None }));
            job.order = order;
            job
        }))
    }
}
