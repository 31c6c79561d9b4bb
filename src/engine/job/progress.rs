//! Which of a message's jobs are unfinished, in the form that its source stores with its position.
//!
//! That is a rising list of numbers. With `P` pipes, `2 * E * P + p` stands for the elements from
//! `E` on in pipe `p`, so that plain `p` is all of that pipe; `(2 * E + 1) * P + p` is element `E` alone.

use pipe_api::Progress;
use smallvec::SmallVec;

use super::{Notes, Part, Route};

/// Past so many single elements of a pipe, all the later ones count as unfinished.
const MOST_SINGLES: usize = 32;

/// One pipe's part in a message that it has yet to finish.
#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
pub struct Unfinished {
    pipe: u32,
    jobs: u32,
    /// How many elements there are up to the last that got a job; 0 where the message is not split.
    elements: u32,
}

impl Notes {
    /// Jobs come in the order of their pipes and elements.
    pub fn begin(&mut self, part: Part) {
        let elements = part.element().map_or(0, |element| element + 1);
        match self.unfinished.last_mut().filter(|last| last.pipe == part.pipe) {
            Some(last) => (last.jobs, last.elements) = (last.jobs + 1, elements),
            None => self.unfinished.push(Unfinished { pipe: part.pipe, jobs: 1, elements }),
        }
    }

    pub fn finish(&mut self, part: Part) {
        if let Ok(index) = self.unfinished.binary_search_by_key(&part.pipe, |unfinished| unfinished.pipe) {
            self.unfinished[index].jobs -= 1;
            if self.unfinished[index].jobs == 0 {
                self.unfinished.remove(index);
            }
        }
    }

    /// `None` when nothing is finished, or all is.
    pub fn progress(&self, route: &Route) -> Option<Progress> {
        let pipes = route.pipes.len() as u32;
        let mut numbers = SmallVec::<[u32; 2]>::new();
        for &Unfinished { pipe, jobs, elements } in &self.unfinished {
            let number = |element: u32, is_single: bool| {
                element.checked_mul(2)?.checked_add(is_single.into())?.checked_mul(pipes)?.checked_add(pipe)
            };
            if jobs >= elements || number(elements, true).is_none() {
                numbers.push(pipe);
                continue;
            }
            let open = self.not_done(route.pipes[pipe as usize].plan.fingerprint, elements);
            numbers.extend(
                open.take(MOST_SINGLES + 1).enumerate().filter_map(|(index, one)| number(one, index < MOST_SINGLES)),
            );
        }
        numbers.sort_unstable();
        let is_partial = !numbers.is_empty() && !numbers.iter().copied().eq(0..pipes);
        is_partial.then_some(Progress { pipes: route.fingerprint, unfinished: numbers })
    }

    fn not_done(&self, mark: u64, elements: u32) -> impl Iterator<Item = u32> {
        let groups = (0..elements.div_ceil(64)).map(move |group| (group, self.done_in(mark, group)));
        let open = groups.filter(|(_, done)| *done != u64::MAX);
        open.flat_map(|(group, done)| {
            (0..64).filter(move |bit| done & (1 << bit) == 0).map(move |bit| group * 64 + bit)
        })
        .take_while(move |element| *element < elements)
    }
}

/// Whether an earlier run has left anything to do in `pipe`: for that element, or with `None` for any.
pub fn is_unfinished(progress: &Progress, route: &Route, pipe: u32, element: Option<u32>) -> bool {
    let pipes = route.pipes.len() as u32;
    let mut own = progress.unfinished.iter().filter(|number| *number % pipes == pipe).map(|number| number / pipes);
    own.any(|code| element.is_none_or(|element| if code % 2 == 1 { element == code / 2 } else { element >= code / 2 }))
}
