//! Compares what a source was given with what its destination got.

use std::collections::HashMap;

use crate::leg::Leg;
use crate::message::{Call, Received, Sent};

/// About one leg.
#[derive(Debug, Default, PartialEq)]
pub struct Findings {
    /// The numbers of messages that never arrived intact.
    pub lost: Vec<usize>,
    /// Numbers that arrived and were never sent.
    pub invented: Vec<usize>,
    /// The places, in the destination's history, of bodies that are unreadable or differ from what was sent.
    pub corrupted: Vec<usize>,
    /// The numbers of intact messages that came where they do not belong, such as good ones to `on_fail`.
    pub misrouted: Vec<usize>,
    /// The numbers of messages whose first copy came after that of a later message with their key.
    pub reordered: Vec<usize>,
    /// How many copies came beyond the first.
    pub repeated: usize,
}

impl Findings {
    pub fn defects(&self) -> [(&'static str, &[usize]); 5] {
        let Self { lost, invented, corrupted, misrouted, reordered, .. } = self;
        [
            ("lost", lost),
            ("invented", invented),
            ("corrupted", corrupted),
            ("misrouted", misrouted),
            ("reordered", reordered),
        ]
    }
}

/// Order is judged within a leg, since a layout may give two legs to two pipes, which do not wait for each other.
pub fn check(leg: Leg, sent: &[Sent], received: &[Received], is_ordered: bool) -> Findings {
    let mut findings = Findings::default();
    let mut has_arrived = vec![false; sent.len()];
    let mut latest_of_key = HashMap::new();
    for (place, copy) in received.iter().enumerate().filter(|(_, copy)| copy.leg == leg) {
        match copy.number.map(|number| (number, sent.get(number))) {
            Some((number, None)) => findings.invented.push(number),
            Some((number, Some(original))) if original.digest == copy.digest => {
                let latest = latest_of_key.entry(original.key).or_insert(0);
                if copy.is_astray || !leg.wants(original) {
                    findings.misrouted.push(number);
                } else if std::mem::replace(&mut has_arrived[number], true) {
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
    findings.lost = (0..sent.len()).filter(|&number| leg.wants(&sent[number]) && !has_arrived[number]).collect();
    findings
}

/// Each call that has the id of an earlier one by another step or with other messages, after that earlier one.
/// One delivery may have several ids, since a renamed pipe gives new ones.
pub fn shared_ids(calls: &[Call]) -> Vec<(&Call, &Call)> {
    let mut owners = HashMap::new();
    let with_owner = calls.iter().map(|call| (*owners.entry(&call.id).or_insert(call), call));
    with_owner.filter(|(owner, call)| owner != call).collect()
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
        check(Leg::Main, &sent, &Vec::from_iter(arrivals.iter().map(|body| Received::of(body.as_bytes()))), is_ordered)
    }

    #[track_caller]
    fn assert_fails(arrivals: &[String], expected: Findings) {
        let findings = judge(arrivals, true);
        assert_eq!(findings, expected);
        assert!(findings.defects().iter().any(|(_, cases)| !cases.is_empty()));
    }

    #[test]
    fn keys_may_overtake_each_other() {
        let findings = judge(&[1, 3, 0, 5, 2, 4].map(body), true);
        assert_eq!(findings, Findings::default());
    }

    #[test]
    fn late_repeats_are_counted_and_pass() {
        let findings = judge(&[0, 1, 2, 0, 3, 4, 5, 1, 1].map(body), true);
        assert_eq!(findings, Findings { repeated: 3, ..Findings::default() });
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
        assert_eq!(judge(&[5, 4, 3, 2, 1, 0].map(body), false), Findings::default());
    }

    fn on(leg: Leg, number: usize) -> Received {
        Received { leg, ..Received::of(body(number).as_bytes()) }
    }

    /// Three messages of one key were sent, and the second is bad.
    fn judge_leg(leg: Leg, received: &[Received]) -> Findings {
        let sent = [0, 1, 2].map(|number| Sent { is_bad: number == 1, ..Sent::of(0, body(number).as_bytes()) });
        check(leg, &sent, received, true)
    }

    #[test]
    fn a_bad_message_is_due_to_on_fail_in_place_of_the_main_action_and_legs_may_overtake_each_other() {
        let audit = [0, 1, 2].map(|number| on(Leg::Audit, number));
        let received = [&[on(Leg::Main, 0), on(Leg::Main, 2)], &audit[..], &[on(Leg::Dead, 1)]].concat();
        for leg in [Leg::Main, Leg::Audit, Leg::Dead] {
            assert_eq!(judge_leg(leg, &received), Findings::default());
        }
        assert_eq!(judge_leg(Leg::Archive, &received).lost, [0, 1, 2]);
    }

    #[test]
    fn a_good_message_in_on_fail_fails_and_so_does_a_bad_one_that_is_not() {
        let expected = Findings { misrouted: vec![2], lost: vec![1], ..Findings::default() };
        assert_eq!(judge_leg(Leg::Dead, &[on(Leg::Dead, 2)]), expected);
    }

    #[test]
    fn a_copy_for_another_tenant_is_no_delivery() {
        let received = [Received { is_astray: true, ..on(Leg::Main, 0) }, on(Leg::Main, 2)];
        let expected = Findings { misrouted: vec![0], lost: vec![0], ..Findings::default() };
        assert_eq!(judge_leg(Leg::Main, &received), expected);
    }

    #[test]
    fn an_id_may_be_repeated_or_replaced_but_not_passed_to_another_step_or_message() {
        let call = |id: &str, leg, numbers: &[usize]| Call { id: id.into(), leg, numbers: numbers.into() };
        let first = call("a", Leg::Main, &[1, 2]);
        assert_eq!(shared_ids(&[first.clone(), first.clone(), call("b", Leg::Main, &[1, 2])]), []);
        for other in [call("a", Leg::Audit, &[1, 2]), call("a", Leg::Main, &[1]), call("a", Leg::Main, &[3])] {
            assert_eq!(shared_ids(&[first.clone(), other.clone()]), [(&first, &other)]);
        }
    }
}
