//! The rules for outages and throttling that take minutes or hours to show, each in a history of its own.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::destination::{Condition, Limiter};
use super::layout::{Action, Layout, Order, Pipe};
use super::source::{Flaw, Item, Kind, Record};
use super::world::{Rig, simulate, with};

const SECOND: Duration = Duration::from_secs(1);
const KINDS: [Kind; 3] = [Kind::Log, Kind::Spool, Kind::Queue];

fn pipe() -> Pipe {
    Pipe { name: "a", order: Order::ByKey, actions: vec![Action::default()], has_on_fail: true, ..Pipe::default() }
}

/// With one destination.
fn layout(kind: Kind, pipe: Pipe) -> Layout {
    Layout::with_outputs(kind, "max_in_flight = 512", "concurrency = 256", vec![pipe])
}

fn publish(count: usize, keys: u32, flaw: Flaw) {
    with(|world| {
        for number in (world.source.records.len()..).take(count) {
            let whole =
                Item { number, element: Item::WHOLE, key: number as u32 % keys, class: 0, flaw, original: number };
            world.source.publish(Record { whole, elements: Vec::new() });
        }
    });
}

fn set(condition: Condition) {
    with(|world| world.destinations.set_output(0, condition));
}

fn landed(step: &str) -> usize {
    with(|world| world.ledger.count(step))
}

/// When each call to the action's destination since `since` ended, and whether it was refused.
fn calls(since: Instant) -> Vec<(Instant, bool)> {
    with(|world| {
        let calls = world.destinations.calls.iter().filter(|call| call.output == 0 && call.at >= since);
        calls.map(|call| (call.at, call.is_refused)).collect()
    })
}

#[track_caller]
fn assert_at_most_five_a_second(calls: &[(Instant, bool)]) {
    assert!(calls.len() > 5, "only {} calls", calls.len());
    assert!(calls.windows(6).all(|six| six[5].0 - six[0].0 > SECOND));
}

#[test]
fn an_outage_dead_letters_nothing_costs_few_calls_and_ends_promptly() {
    for (kind, condition) in KINDS
        .into_iter()
        .flat_map(|kind| [Condition::Busy, Condition::Broken, Condition::Unreachable].map(|one| (kind, one)))
    {
        simulate(0, kind, async {
            let rig = Rig::start(&layout(kind, pipe())).await;
            set(condition);
            publish(600, 50, Flaw::None);
            sleep(SECOND).await;
            let down_since = Instant::now();
            sleep(180 * SECOND).await;
            assert_at_most_five_a_second(&calls(down_since));
            assert_eq!(rig.telemetry.status.readiness().down.len(), 1);
            set(Condition::Well);
            sleep(10 * SECOND).await;
            assert_eq!((landed("role0"), landed("dead")), (600, 0), "{kind:?} {condition:?}");
            assert!(rig.telemetry.status.readiness().down.is_empty());
            assert!(with(|world| world.source.positions.iter().all(|position| position.deliveries == 1)));
        });
    }
}

#[test]
fn nothing_is_read_ahead_for_the_only_destination_while_it_cannot_be_reached() {
    for (kind, window) in [(Kind::Log, 256), (Kind::Spool, 512), (Kind::Queue, 512)] {
        simulate(0, kind, async {
            let _rig = Rig::start(&layout(kind, pipe())).await;
            set(Condition::Unreachable);
            publish(2000, 50, Flaw::None);
            sleep(60 * SECOND).await;
            assert_eq!(with(|world| world.source.read_count()), window);
        });
    }
}

#[test]
fn a_window_of_messages_that_all_fail_does_not_hide_the_good_ones_behind_it() {
    simulate(0, Kind::Spool, async {
        let _rig = Rig::start(&layout(Kind::Spool, Pipe { order: Order::None, ..pipe() })).await;
        publish(520, 1, Flaw::Poison);
        publish(100, 1, Flaw::None);
        sleep(40 * SECOND).await;
        assert_eq!(landed("role0"), 100);
    });
}

#[test]
fn a_message_that_alone_gets_500_reaches_on_fail_after_eight_attempts() {
    simulate(0, Kind::Log, async {
        let (began, _rig) = (Instant::now(), Rig::start(&layout(Kind::Log, pipe())).await);
        publish(1, 1, Flaw::Poison);
        sleep(20 * SECOND).await;
        assert_eq!((calls(began).len(), landed("dead")), (8, 1));
    });
}

#[test]
fn a_message_that_gets_500_in_a_batch_fails_alone() {
    simulate(0, Kind::Log, async {
        let actions = vec![Action { output: 1, ..Action::default() }];
        let rig = Rig::start(&layout(Kind::Log, Pipe { actions, ..pipe() })).await;
        [(3, Flaw::None), (1, Flaw::Poison), (20, Flaw::None)]
            .into_iter()
            .for_each(|(count, flaw)| publish(count, 1, flaw));
        rig.until("the end", |world| world.source.is_done()).await;
        assert_eq!((landed("role0"), landed("dead")), (23, 1));
    });
}

#[test]
fn the_wait_ends_after_for_however_often_the_gateway_reloads() {
    for kind in KINDS {
        simulate(0, kind, async {
            let layout = layout(kind, Pipe { retry: "for = \"1m\"", ..pipe() });
            let mut rig = Rig::start(&layout).await;
            set(Condition::Busy);
            publish(200, 20, Flaw::None);
            for _ in 0..11 {
                sleep(5 * SECOND).await;
                rig.reload(&layout).await;
            }
            assert_eq!(landed("dead"), 0);
            sleep(10 * SECOND).await;
            assert_eq!(landed("dead"), 200, "{kind:?}");
        });
    }
}

#[test]
fn messages_that_wait_on_disk_fail_on_time_too() {
    for retry in ["for = \"20s\"", "attempts = 12"] {
        simulate(0, Kind::Log, async {
            let layout =
                Layout::new(Kind::Log, "max_in_flight = 64", vec![Pipe { retry, order: Order::None, ..pipe() }]);
            let _rig = Rig::start(&layout).await;
            set(Condition::Busy);
            publish(1500, 1, Flaw::None);
            sleep(10 * SECOND).await;
            assert_eq!((with(|world| world.source.read_count()), landed("dead")), (1500, 0));
            sleep(20 * SECOND).await;
            assert_eq!(landed("dead"), 1500, "{retry}");
        });
    }
}

#[test]
fn held_messages_cost_few_calls_together() {
    simulate(0, Kind::Log, async {
        let rig = Rig::start(&layout(Kind::Log, Pipe { has_on_fail: false, ..pipe() })).await;
        publish(400, 400, Flaw::Refused);
        sleep(SECOND).await;
        let held_since = Instant::now();
        sleep(30 * SECOND).await;
        assert_at_most_five_a_second(&calls(held_since));
        assert_eq!(rig.telemetry.status.readiness().held_count, 400);
    });
}

#[test]
fn a_throttling_destination_gets_most_of_what_it_allows_with_few_refusals() {
    for burst in [None, Some(10.0), Some(100.0)] {
        for (rate, retry_after) in [(100.0, Some(SECOND)), (100.0, None), (10.0, Some(SECOND))] {
            simulate(0, Kind::Log, async {
                let layout = layout(Kind::Log, Pipe { order: Order::None, ..pipe() });
                let (began, _rig, limiter) =
                    (Instant::now(), Rig::start(&layout).await, Limiter { rate, burst, retry_after });
                set(Condition::Limited(limiter));
                publish(rate as usize * 40 + 300, 1, Flaw::None);
                sleep(40 * SECOND).await;
                // The first calls all set out before any refusal has come back.
                let calls = calls(began + SECOND);
                let refused = calls.iter().filter(|(_, is_refused)| *is_refused).count();
                assert!(landed("role0") as f64 >= rate * 40.0 * 0.8, "{limiter:?}: {}", landed("role0"));
                assert!(refused < calls.len() / 20 && landed("dead") == 0, "{limiter:?}: {refused} of {}", calls.len());
            });
        }
    }
}

#[test]
fn good_messages_behind_a_failing_backlog_at_the_same_destination_are_found_quickly() {
    simulate(0, Kind::Spool, async {
        let layout = Layout::new(Kind::Spool, "max_in_flight = 64", vec![Pipe { order: Order::None, ..pipe() }]);
        let _rig = Rig::start(&layout).await;
        publish(900, 1, Flaw::Poison);
        publish(200, 1, Flaw::None);
        sleep(5 * SECOND).await;
        assert_eq!(landed("role0"), 200);
    });
}

#[test]
fn a_message_that_gets_500_in_every_batch_does_not_hold_up_the_others() {
    simulate(0, Kind::Log, async {
        let actions = vec![Action { output: 1, ..Action::default() }];
        let _rig = Rig::start(&layout(Kind::Log, Pipe { actions, order: Order::None, ..pipe() })).await;
        for _ in 0..10 {
            publish(4, 1, Flaw::None);
            publish(1, 1, Flaw::Poison);
        }
        sleep(60 * SECOND).await;
        assert_eq!(landed("role0"), 40);
    });
}
