//! Makes the jobs of an input's messages: on every core, and into the scheduler in the order read.

use std::collections::VecDeque;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use pipe_api::Room;
use tokio_util::task::AbortOnDropHandle;

use super::dispatcher::Dispatcher;
use crate::engine::job::{Admission, Admitted};
use crate::engine::output::Next;

/// The most messages, and the most jobs, that are worked on without yielding.
const CHUNK: usize = 256;

pub async fn run<Never>(dispatcher: &Arc<Dispatcher>) -> Never {
    let cores = tokio::runtime::Handle::current().metrics().num_workers();
    let window = dispatcher.wiring.load().route.input.window;
    let room = Room { count: window.count.min(CHUNK), bytes: (window.bytes / 16 / cores).max(1) };
    let mut chunks = VecDeque::<BoxFuture<'static, (Admission, Vec<Admitted>)>>::new();
    loop {
        let size = dispatcher.scheduler().arrival_count().div_ceil(cores).clamp(1, CHUNK);
        while chunks.len() < cores * 2 {
            let Some(mut admission) = dispatcher.scheduler().take_arrivals(size) else { break };
            let chunk = async move {
                let batch = admission.next_batch(room);
                (admission, batch)
            };
            chunks.push_back(match cores {
                1 => chunk.boxed(),
                _ => AbortOnDropHandle::new(tokio::spawn(chunk))
                    .map(|joined| joined.expect("jobs catch their panics"))
                    .boxed(),
            });
        }
        if dispatcher.scheduler().take_needs_keeper() {
            dispatcher.to_keep.notify_one();
        }
        match chunks.pop_front() {
            Some(chunk) => admit(dispatcher, chunk.await, room).await,
            None => dispatcher.to_admit.notified().await,
        }
    }
}

/// Hands in a chunk's jobs as room for them comes free. A reload makes the rest of the chunk void.
async fn admit(dispatcher: &Arc<Dispatcher>, (mut admission, mut batch): (Admission, Vec<Admitted>), room: Room) {
    loop {
        while dispatcher.scheduler().must_wait_to_admit(&admission.route) {
            dispatcher.to_keep.notify_one();
            dispatcher.to_admit.notified().await;
        }
        let is_current = dispatcher.change(&mut Next::Busy, |scheduler| {
            let is_current = scheduler.is_current(&admission.route);
            scheduler.admit(batch.into_iter().filter(|_| is_current));
            is_current
        });
        tokio::task::yield_now().await;
        if !is_current || admission.is_done() {
            return;
        }
        batch = admission.next_batch(room);
    }
}
