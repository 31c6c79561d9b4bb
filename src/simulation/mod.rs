//! The real engine on a paused clock, between a made-up source and made-up destinations.
//!
//! A history is a seeded series of messages, outages, reloads and restarts. The `ledger` judges
//! every call and acknowledgement as it happens. `PIPE_HISTORIES=N` runs more, and `PIPE_HISTORY=SEED` one.

mod destination;
mod layout;
mod ledger;
mod rules;
mod source;
mod world;

use std::time::Duration;

use fastrand::Rng;
use tokio::time::sleep;

use self::destination::{Condition, OUTPUTS};
use self::layout::{Family, Layout};
use self::source::{Flaw, Item, Kind, Record};
use self::world::{Rig, simulate, with};

const HISTORIES: u64 = 2000;
/// Loading a configuration takes longer than a history does, so this many share their layouts.
const HISTORIES_IN_FAMILY: u64 = 25;
const KEYS: u32 = 9;
const TENANTS: u32 = 3;

#[test]
fn histories_with_even_families() {
    run_histories(0);
}

#[test]
fn histories_with_odd_families() {
    run_histories(1);
}

fn run_histories(parity: u64) {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let seeds = number("PIPE_HISTORY").map_or(0..number("PIPE_HISTORIES").unwrap_or(HISTORIES), |seed| seed..seed + 1);
    let seeds: Vec<u64> = seeds.filter(|seed| seed / HISTORIES_IN_FAMILY % 2 == parity).collect();
    for seeds in seeds.chunk_by(|one, other| one / HISTORIES_IN_FAMILY == other / HISTORIES_IN_FAMILY) {
        let family = Family::random(&mut Rng::with_seed(seeds[0] / HISTORIES_IN_FAMILY));
        for &seed in seeds {
            simulate(seed, family.kind, history(&family, Rng::with_seed(seed)));
        }
    }
}

async fn history(family: &Family, mut random: Rng) {
    let pick = |random: &mut Rng| random.choice(&family.layouts).unwrap();
    let (mut layout, mut earlier) = (pick(&mut random), pick(&mut random));
    let mut rig = Rig::start(layout).await;
    // It stays down until all other traffic has finished.
    let dead_tenant = random.bool().then(|| random.u32(..TENANTS));
    if let Some(tenant) = dead_tenant {
        let condition = *random.choice(&[Condition::Unreachable, Condition::Busy, Condition::Hanging]).unwrap();
        with(|world| world.destinations.set_tenant(tenant, condition));
    }
    for _ in 0..random.usize(4..14) {
        match random.u8(..12) {
            0..4 => (0..random.usize(1..24)).for_each(|_| publish(&mut random)),
            4..7 => {
                (earlier, layout) = (layout, pick(&mut random));
                rig.reload(layout).await;
            }
            7 => {
                (earlier, layout) = (layout, earlier);
                rig.reload(layout).await;
            }
            8 | 9 => {
                let (output, condition) = (random.usize(..OUTPUTS.len()), *random.choice(&Condition::ALL).unwrap());
                with(|world| world.destinations.set_output(output, condition));
            }
            10 => rig = rig.restart(layout).await,
            _ => with(|world| {
                world.ledger.note("revoke a lane");
                world.source.revoke(random.u32(..source::LANES));
            }),
        }
        sleep(Duration::from_millis(*random.choice(&[0, 1, 8, 60, 700, 3000]).unwrap())).await;
    }

    with(|world| world.destinations.heal_outputs());
    if layout.is_sound() && family.has_room {
        rig.until("the healthy traffic to finish", |world| {
            world.ledger.has_healthy_finished(&world.source, dead_tenant)
        })
        .await;
    }
    with(|world| world.destinations.heal_tenants());
    rig.reload(&family.mended).await;
    rig.until("every message to be acknowledged", |world| world.source.is_done()).await;
    rig.stop().await;
}

fn publish(random: &mut Rng) {
    with(|world| {
        let number = world.source.records.len();
        let item = |random: &mut Rng, element| {
            let flaw = match random.u8(..50) {
                0 => Flaw::Refused,
                1 => Flaw::Time,
                2 if element == Item::WHOLE => Flaw::Key,
                _ => Flaw::None,
            };
            Item {
                number,
                element,
                key: random.u32(..KEYS),
                class: random.u32(..layout::CLASSES),
                flaw,
                original: number,
            }
        };
        let record = match random.choice(&world.source.records).filter(|_| random.u8(..8) == 0) {
            Some(original) => original.copy(number),
            None => Record {
                whole: item(random, Item::WHOLE),
                elements: (0..random.i32(0..4)).map(|index| item(random, index)).collect(),
            },
        };
        world.ledger.note(format_args!("publish {:?}", record.whole));
        world.source.publish(record);
    });
}

impl Family {
    fn random(random: &mut Rng) -> Self {
        let kind = *random.choice(&[Kind::Log, Kind::Log, Kind::Spool, Kind::Queue]).unwrap();
        let has_room = random.u8(..5) > 0;
        let bound = if has_room || kind == Kind::Queue { "" } else { "max_waiting_bytes = 6000" };
        let window = *random.choice(&[4, 12, 40, 400]).unwrap();
        let input = format!("max_in_flight = {window}\n{bound}");
        let mut shapes = vec![layout::random_pipes(random)];
        while shapes.len() < 5 {
            shapes.push(layout::rearranged(random.choice(&shapes).unwrap().clone(), random));
        }
        let mended = Layout::new(kind, &input, layout::mended(shapes[0].clone()));
        // A queue's ordered messages stay in its window.
        let has_room = has_room && (kind != Kind::Queue || window == 400);
        Self {
            kind,
            has_room,
            mended,
            layouts: shapes.into_iter().map(|pipes| Layout::new(kind, &input, pipes)).collect(),
        }
    }
}
