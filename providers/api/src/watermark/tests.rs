use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use fastrand::Rng;

use super::*;

const UNTOUCHED: Seen = Seen::Unfinished(None);

fn progress(pipes: u64, unfinished: &[u32]) -> Progress {
    Progress { pipes, unfinished: unfinished.into() }
}

fn partly(pipes: u64, unfinished: &[u32]) -> Seen {
    Seen::Unfinished(Some(progress(pipes, unfinished).into()))
}

/// The watermark of the next reader, and where that starts.
fn restart(watermark: &Watermark<()>, limit: usize) -> (Watermark<()>, u64) {
    let from = watermark.anchor().map_or(watermark.next(), |(anchor, ())| anchor);
    let Some(text) = watermark.encode(&[from], limit) else { return (Watermark::default(), from) };
    assert!(text.len() <= limit);
    let (runs, [note]) = Runs::decode(text).unwrap();
    (Watermark::resume(note, runs), from)
}

/// A log with gaps, the truth about each of its positions, and a reader.
struct Model {
    truth: BTreeMap<u64, Seen>,
    watermark: Watermark<()>,
    from: u64,
    in_flight: Vec<u64>,
    pipes: u64,
    random: Rng,
}

impl Model {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let first = random.u64(..1 << 50);
        let positions = (0..600).scan(first, |position, _| {
            *position += if random.u8(..10) == 0 { random.u64(1..100_000) } else { 1 };
            Some((*position, UNTOUCHED))
        });
        let truth = positions.collect();
        Self { truth, watermark: Watermark::default(), from: 0, in_flight: Vec::new(), pipes: 0, random }
    }

    fn read(&mut self) {
        let Some((&position, truth)) = self.truth.range(self.from..).next() else { return };
        assert_eq!(self.watermark.start(position, ()), *truth);
        self.in_flight.extend((*truth != Seen::Finished).then_some(position));
        self.from = position + 1;
    }

    fn step(&mut self) {
        let chosen = self.random.choice(0..self.in_flight.len());
        match (self.random.u8(..10), chosen) {
            (0..3, Some(index)) => {
                let position = self.in_flight.swap_remove(index);
                self.watermark.finish(position);
                self.truth.insert(position, Seen::Finished);
            }
            (3..5, Some(index)) => {
                if self.random.u8(..50) == 0 {
                    self.pipes = self.random.u64(..);
                    self.truth.values_mut().filter(|seen| **seen != Seen::Finished).for_each(|seen| *seen = UNTOUCHED);
                }
                let unfinished: Vec<_> = [0, 1, 300].into_iter().filter(|_| self.random.bool()).collect();
                self.watermark.record(self.in_flight[index], &progress(self.pipes, &unfinished));
                self.truth.insert(self.in_flight[index], partly(self.pipes, &unfinished));
            }
            _ => self.read(),
        }
    }
}

#[test]
fn any_number_of_restarts_forget_nothing_and_skip_nothing() {
    for seed in 0..200 {
        let mut model = Model::new(seed);
        for _ in 0..12 {
            // Short lives end before they have caught up.
            let steps = if model.random.bool() { 8 } else { 400 };
            model.read();
            (0..model.random.usize(..steps)).for_each(|_| model.step());
            // A reader that has read nothing stores nothing.
            if model.watermark.last_read().is_some() {
                (model.watermark, model.from) = restart(&model.watermark, usize::MAX);
            }
            model.in_flight.clear();
            assert!(model.truth.range(..model.from).all(|(_, seen)| *seen == Seen::Finished), "seed {seed}");
        }
        (0..600).for_each(|_| model.read());
    }
}

#[test]
fn a_limit_cuts_only_the_highest_positions() {
    let mut cut = 0;
    for seed in 0..200 {
        let mut model = Model::new(seed);
        (0..800).for_each(|_| model.step());
        let (mut watermark, from) = restart(&model.watermark, model.random.usize(..600));
        let seen: Vec<_> = model.truth.range(from..).map(|(&at, truth)| (watermark.start(at, ()), truth)).collect();
        let lost: Vec<_> = seen.iter().skip_while(|(seen, truth)| seen == *truth).collect();
        assert!(lost.iter().all(|(seen, _)| *seen == UNTOUCHED), "seed {seed}");
        cut += usize::from(!lost.is_empty() && lost.len() + 20 < seen.len());
    }
    assert!(cut > 50, "only {cut} cases kept some positions and lost others");
}

#[test]
fn the_revision_changes_with_whatever_would_be_stored() {
    let stored = |watermark: &Watermark<()>| (watermark.anchor().map(|anchor| anchor.0), watermark.encode(&[], 9999));
    let mut model = Model::new(1);
    for _ in 0..2000 {
        let before = (model.watermark.revision(), stored(&model.watermark));
        model.step();
        assert!(model.watermark.revision() != before.0 || stored(&model.watermark) == before.1);
    }
}

/// The text is never written again: ones like it are in users' brokers and files.
#[test]
fn version_1_is_read_and_written() {
    const TEXT: &str = "AQEHBQgGAgECrAIEB_BEHIc";
    let mut watermark = Watermark::default();
    (10..17).for_each(|position| drop(watermark.start(position, ())));
    [11, 12, 14].into_iter().for_each(|position| watermark.finish(position));
    [13, 15].into_iter().for_each(|position| watermark.record(position, &progress(300, &[1, 2])));
    assert_eq!(watermark.encode(&[7], 100).unwrap(), TEXT);

    let (runs, notes) = Runs::decode(TEXT).unwrap();
    let mut watermark = Watermark::resume(0, runs);
    let (partly, finished) = (|| partly(300, &[1, 2]), || Seen::Finished);
    let expected = [UNTOUCHED, finished(), finished(), partly(), finished(), partly(), UNTOUCHED];
    assert_eq!((notes, [0, 1, 2, 3, 4, 5, 6].map(|position| watermark.start(position, ()))), ([7], expected));
}

#[test]
fn damaged_text_is_refused() {
    let mut model = Model::new(2);
    (0..300).for_each(|_| model.step());
    let text = model.watermark.encode(&[1], 9999).unwrap().into_bytes();
    assert!(Runs::decode::<1>(&text).is_some() && Runs::decode::<2>(&text).is_none());
    for index in 0..text.len() {
        let mut changed = text.clone();
        changed[index] = if text[index] == b'A' { b'B' } else { b'A' };
        assert!(Runs::decode::<1>(changed).is_none() && Runs::decode::<1>(&text[..index]).is_none());
    }
}

#[test]
fn nonsense_with_a_right_checksum_is_refused_or_harmless() {
    let (mut random, mut accepted) = (Rng::with_seed(3), 0);
    for _ in 0..5000 {
        let mut bytes = vec![1, 0];
        bytes.extend((0..random.usize(..24)).map(|_| if random.bool() { 0xff } else { random.u8(..) }));
        bytes.extend((xxhash_rust::xxh3::xxh3_64(&bytes) as u32).to_le_bytes());
        let Some((runs, [])) = Runs::decode(BASE64.encode(bytes)) else { continue };
        let anchor = random.u64(..u64::MAX);
        let mut watermark = Watermark::resume(anchor, runs);
        watermark.start(anchor, ());
        assert!(watermark.encode(&[], 99).is_none_or(|text| Runs::decode::<0>(text).is_some()));
        accepted += 1;
    }
    assert!(accepted > 100);
}

#[test]
fn a_position_that_comes_again_voids_what_was_known_from_there_on() {
    let mut watermark = Watermark::default();
    (0..6).for_each(|position| drop(watermark.start(position, ())));
    [1, 3, 4].into_iter().for_each(|position| watermark.finish(position));
    watermark.start(3, ());
    let (mut watermark, from) = restart(&watermark, 99);
    let seen = [0, 1, 2, 3, 4].map(|position| watermark.start(position, ()));
    assert_eq!((from, seen), (0, [UNTOUCHED, Seen::Finished, UNTOUCHED, UNTOUCHED, UNTOUCHED]));
}

#[test]
fn scattered_unfinished_positions_take_little_memory_and_give_it_back() {
    const UNFINISHED: u64 = 300_000;
    let bytes = |watermark: &Watermark<u32>| watermark.entries.capacity() * size_of::<Entry<u32>>();
    let mut watermark = Watermark::default();
    for position in 0..3 * UNFINISHED {
        watermark.start(position, 0u32);
        if position % 3 > 0 {
            watermark.finish(position);
        }
    }
    assert!(bytes(&watermark) as u64 <= 26 * UNFINISHED, "{}", bytes(&watermark));
    assert!(watermark.encode(&[], usize::MAX).unwrap().len() as u64 <= 3 * UNFINISHED);

    (0..UNFINISHED).rev().for_each(|index| watermark.finish(3 * index));
    assert!(watermark.is_settled() && bytes(&watermark) < 1 << 20);
}
