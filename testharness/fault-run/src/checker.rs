//! Compares what a source was given with what its destination got.

use std::collections::HashMap;

use crate::message::{Received, Sent};

#[derive(Debug, Default, PartialEq)]
pub struct Findings {
    /// The numbers of messages that never arrived intact.
    pub lost: Vec<usize>,
    /// Numbers that arrived and were never sent.
    pub invented: Vec<usize>,
    /// The places, in the destination's history, of bodies that are unreadable or differ from what was sent.
    pub corrupted: Vec<usize>,
    /// The numbers of messages whose first copy came after that of a later message with their key.
    pub reordered: Vec<usize>,
    /// How many copies came beyond the first.
    pub repeated: usize,
}

impl Findings {
    pub fn defects(&self) -> [(&'static str, &[usize]); 4] {
        let Self { lost, invented, corrupted, reordered, .. } = self;
        [("lost", lost), ("invented", invented), ("corrupted", corrupted), ("reordered", reordered)]
    }

    pub fn passes(&self) -> bool {
        self.defects().iter().all(|(_, cases)| cases.is_empty())
    }
}

pub fn check(sent: &[Sent], received: &[Received], is_ordered: bool) -> Findings {
    let mut findings = Findings::default();
    let mut has_arrived = vec![false; sent.len()];
    let mut latest_of_key = HashMap::new();
    for (place, copy) in received.iter().enumerate() {
        match copy.number.map(|number| (number, sent.get(number))) {
            Some((number, None)) => findings.invented.push(number),
            Some((number, Some(original))) if original.digest == copy.digest => {
                let latest = latest_of_key.entry(original.key).or_insert(number);
                if std::mem::replace(&mut has_arrived[number], true) {
                    findings.repeated += 1;
                } else if number >= *latest {
                    *latest = number;
                } else if is_ordered {
                    findings.reordered.push(number);
                }
            }
            _ => findings.corrupted.push(place),
        }
    }
    findings.lost = (0..sent.len()).filter(|&number| !has_arrived[number]).collect();
    findings
}

#[cfg(test)]
mod tests {
    use super::*;

    fn body(number: usize) -> String {
        format!(r#"{{"n":{number},"text":"intact"}}"#)
    }

    /// Six messages were sent: the even ones with one key, and the odd ones with another.
    fn judge(arrivals: &[String], is_ordered: bool) -> Findings {
        let sent = Vec::from_iter((0..6).map(|number| Sent::of(number % 2, body(number).as_bytes())));
        check(&sent, &Vec::from_iter(arrivals.iter().map(|body| Received::of(body.as_bytes()))), is_ordered)
    }

    #[track_caller]
    fn assert_fails(arrivals: &[String], expected: Findings) {
        let findings = judge(arrivals, true);
        assert_eq!(findings, expected);
        assert!(!findings.passes());
    }

    #[test]
    fn keys_may_overtake_each_other() {
        let findings = judge(&[1, 3, 0, 5, 2, 4].map(body), true);
        assert_eq!(findings, Findings::default());
        assert!(findings.passes());
    }

    #[test]
    fn late_repeats_are_counted_and_pass() {
        let findings = judge(&[0, 1, 2, 0, 3, 4, 5, 1, 1].map(body), true);
        assert_eq!(findings, Findings { repeated: 3, ..Findings::default() });
        assert!(findings.passes());
    }

    #[test]
    fn a_loss_fails_even_when_repeats_make_up_the_count() {
        assert_fails(&[0, 1, 1, 3, 4, 4].map(body), Findings { lost: vec![2, 5], repeated: 2, ..Findings::default() });
    }

    #[test]
    fn an_invented_message_fails() {
        assert_fails(&[0, 1, 2, 6, 3, 4, 5].map(body), Findings { invented: vec![6], ..Findings::default() });
    }

    #[test]
    fn a_changed_or_torn_copy_fails_even_beside_an_intact_one() {
        let mut arrivals = [0, 1, 2, 3, 4, 5].map(body).to_vec();
        arrivals.extend([body(2).replace("intact", "intacT"), body(3)[..9].into()]);
        assert_fails(&arrivals, Findings { corrupted: vec![6, 7], ..Findings::default() });
    }

    #[test]
    fn a_changed_copy_is_no_delivery() {
        let mut arrivals = [0, 1, 2, 3, 4, 5].map(body);
        arrivals[3].push(' ');
        assert_fails(&arrivals, Findings { lost: vec![3], corrupted: vec![3], ..Findings::default() });
    }

    #[test]
    fn a_reordered_key_fails_even_when_a_replay_is_in_order() {
        let expected = Findings { reordered: vec![0, 2], repeated: 1, ..Findings::default() };
        assert_fails(&[4, 0, 1, 2, 3, 4, 5].map(body), expected);
    }

    #[test]
    fn order_is_judged_only_where_it_is_promised() {
        assert!(judge(&[5, 4, 3, 2, 1, 0].map(body), false).passes());
    }
}
