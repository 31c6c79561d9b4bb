//! The stored form of a watermark: runs of positions that are in the same state.
//!
//! The text is unpadded URL-safe base64 of these parts. A number is an unsigned LEB128.
//!
//! | Part | Encoding |
//! |---|---|
//! | Version | The number 1 |
//! | Notes | A count, and that many numbers of the provider's own |
//! | Runs, from the anchor on | A number each: four times its length, plus its kind |
//! | Checksum | The low 32 bits of the XXH3-64 of all the above, little-endian |
//!
//! A run of the kind `PARTLY` is followed by a count and that many numbers for what is unfinished, and
//! the first such run then by the hash of the pipes. Positions after the last run are untouched.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use xxhash_rust::xxh3::xxh3_64;

use super::{Palette, Progress, Run, State};

const VERSION: u64 = 1;
const CHECKSUM_BYTES: usize = 4;

const FINISHED: u64 = 0;
const UNTOUCHED: u64 = 1;
const PARTLY: u64 = 2;
/// Partly finished, as the last run of the kind `PARTLY` was.
const LIKEWISE: u64 = 3;

/// What an earlier reader had finished, counted from its anchor.
#[derive(Debug)]
pub struct Runs {
    pub(super) runs: Vec<Run>,
    pub(super) palette: Palette,
}

impl Runs {
    /// The runs and their `N` notes; `None` for text that is foreign, damaged or of another version.
    pub fn decode<const N: usize>(text: impl AsRef<[u8]>) -> Option<(Self, [u64; N])> {
        let bytes = BASE64.decode(text).ok()?;
        let (mut rest, sum) = bytes.split_last_chunk()?;
        if *sum != checksum(rest) || take(&mut rest)? != VERSION || take(&mut rest)? != N as u64 {
            return None;
        }
        let mut notes = [0; N];
        for note in &mut notes {
            *note = take(&mut rest)?;
        }

        let (mut runs, mut palette) = (Vec::new(), Palette::default());
        let (mut end, mut last_partly) = (0u64, None);
        while !rest.is_empty() {
            let number = take(&mut rest)?;
            let state = match number % 4 {
                FINISHED => State::FINISHED,
                UNTOUCHED => State::UNTOUCHED,
                PARTLY => {
                    let count = take(&mut rest)?;
                    let unfinished = (0..count).map(|_| take(&mut rest)?.try_into().ok()).collect::<Option<_>>()?;
                    let pipes = palette.values.first().map(|known| known.pipes).or_else(|| take(&mut rest))?;
                    *last_partly.insert(palette.state_of(&Progress { pipes, unfinished }))
                }
                _ => last_partly?,
            };
            end = end.checked_add(number / 4).filter(|&later| later > end)?;
            runs.push(Run { end, state });
        }
        Some((Self { runs, palette }, notes))
    }
}

/// Takes no more of `runs` than fit. They may be empty, and neighbours may be in the same state.
pub(super) fn encode(
    anchor: u64,
    runs: impl Iterator<Item = Run>,
    palette: &Palette,
    notes: &[u64],
    limit: usize,
) -> Option<String> {
    let room = (limit / 4 * 3).saturating_sub(CHECKSUM_BYTES);
    let mut bytes = Vec::new();
    [VERSION, notes.len() as u64].iter().chain(notes).for_each(|&number| put(&mut bytes, number));

    let (mut last_partly, mut worth_keeping) = (None, None);
    for (length, state) in lengths(anchor, runs) {
        let Some(number) = length.checked_mul(4) else { break };
        match palette.get(state) {
            None => put(&mut bytes, number + if state == State::FINISHED { FINISHED } else { UNTOUCHED }),
            Some(_) if last_partly == Some(state) => put(&mut bytes, number + LIKEWISE),
            Some(progress) => {
                put(&mut bytes, number + PARTLY);
                put(&mut bytes, progress.unfinished.len() as u64);
                progress.unfinished.iter().for_each(|&pipe| put(&mut bytes, pipe.into()));
                if last_partly.replace(state).is_none() {
                    put(&mut bytes, progress.pipes);
                }
            }
        }
        if bytes.len() > room {
            break;
        }
        if state != State::UNTOUCHED {
            worth_keeping = Some(bytes.len());
        }
    }
    bytes.truncate(worth_keeping?);
    bytes.extend(checksum(&bytes));
    Some(BASE64.encode(bytes))
}

/// The length and state of each run, with empty ones left out and equal neighbours joined.
fn lengths(anchor: u64, runs: impl Iterator<Item = Run>) -> impl Iterator<Item = (u64, State)> {
    let mut start = anchor;
    let measure = move |run: Run| (run.end - std::mem::replace(&mut start, run.end), run.state);
    let mut runs = runs.map(measure).filter(|&(length, _)| length > 0).peekable();
    std::iter::from_fn(move || {
        let (mut length, state) = runs.next()?;
        while let Some((more, _)) = runs.next_if(|next| next.1 == state) {
            length += more;
        }
        Some((length, state))
    })
}

fn checksum(bytes: &[u8]) -> [u8; CHECKSUM_BYTES] {
    (xxh3_64(bytes) as u32).to_le_bytes()
}

fn put(bytes: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
}

fn take(bytes: &mut &[u8]) -> Option<u64> {
    let mut number = 0;
    for shift in (0..64).step_by(7) {
        let byte = *bytes.split_off_first()?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}
