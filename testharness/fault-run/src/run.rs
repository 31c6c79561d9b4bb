//! A run from start to end: set up, feed under faults, let all drain, judge.

use std::collections::HashSet;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use futures_util::FutureExt;
use futures_util::future::{OptionFuture, join_all, try_join, try_join_all};
use tokio::time::{Instant, sleep};

use crate::Options;
use crate::flow::Flow;
use crate::lab::Lab;
use crate::outcome::Outcome;
use crate::places::{Places, Seat};
use crate::replica::Replica;
use crate::report::Report;
use crate::routes::{Crew, Route};
use crate::schedule::Schedule;
use crate::soak;

const PROGRESS_INTERVAL: Duration = Duration::from_secs(60);

pub async fn run(options: &Options, routes: &[Route], pipe: &Path, folder: &Path) -> Result<Report> {
    let mut lab = Lab::start(routes, folder.into()).await?;
    let places = Places::open(&mut lab, routes).await?;
    let flows = try_join_all(routes.iter().map(|&route| places.flow(route, &lab))).await?;
    let mut replicas = start_replicas(pipe, &lab, &flows).await?;

    let schedule = Schedule::start(options.seed, options.duration, if options.quick { 3 } else { 1 }, folder)?;
    let soaker = replicas.iter().find(|replica| replica.seat.crew == Crew::Soak);
    let watching = OptionFuture::from(soaker.map(|replica| soak::watch(replica.process.pid(), schedule.end)));
    let exercising = exercise(&lab, &flows, &mut replicas, &schedule, options.patience);
    let (outcomes, soak) = tokio::select! {
        result = try_join(exercising, watching.map(Ok)) => result?,
        _ = join_all(flows.iter().map(Flow::collect::<()>)) => unreachable!("collecting never ends"),
        never = show_progress(&flows, &schedule) => never,
    };
    let mishaps = replicas.iter().flat_map(Replica::mishaps).collect();
    Ok(Report { routes: outcomes, faults: schedule.counts(), mishaps, soak: soak.into_iter().flatten().collect() })
}

async fn start_replicas<'a>(pipe: &Path, lab: &'a Lab, flows: &'a [Flow]) -> Result<Vec<Replica<'a>>> {
    let start = |seat: Seat<'a>| {
        let flows = Vec::from_iter(flows.iter().filter(|flow| flow.route.crew == seat.crew));
        (!flows.is_empty()).then(|| Replica::start(pipe, seat, flows))
    };
    try_join_all(Crew::ALL.into_iter().flat_map(|crew| Seat::all(lab, crew)).filter_map(start)).await
}

async fn exercise(
    lab: &Lab,
    flows: &[Flow],
    replicas: &mut [Replica<'_>],
    schedule: &Schedule,
    patience: Duration,
) -> Result<Vec<Outcome>> {
    let feeders = Vec::from_iter(flows.iter().map(|flow| flow.feed(schedule).shared()));
    let faults = async {
        let processes = try_join_all(replicas.iter_mut().map(|replica| replica.torment(schedule)));
        let ends = try_join_all(flows.iter().map(|flow| flow.torment(schedule)));
        tokio::try_join!(lab.torment(schedule), processes, ends)?;
        tokio::time::sleep_until(schedule.end).await;
        anyhow::Ok(())
    };
    tokio::select! {
        mended = faults => mended?,
        never = join_all(feeders.clone()).then(|_| std::future::pending()) => never,
    }

    eprintln!("the faults have stopped");
    let drain = async |(flow, feeder): (&Flow, _)| {
        let last_round = async {
            let () = feeder.await;
            flow.send_round(&mut schedule.rng("last round")).await;
        };
        flow.drain(last_round, patience).await
    };
    let endings = tokio::select! {
        endings = join_all(flows.iter().zip(feeders).map(drain)) => endings,
        Err(error) = try_join_all(replicas.iter_mut().map(Replica::supervise::<()>)) => return Err(error),
    };
    Ok(flows.iter().zip(&endings).map(|(flow, ending)| Outcome::of(flow, Some(ending))).collect())
}

async fn show_progress<Never>(flows: &[Flow], schedule: &Schedule) -> Never {
    let (start, mut shown) = (Instant::now(), HashSet::new());
    loop {
        sleep(PROGRESS_INTERVAL).await;
        let mut behind = Vec::from_iter(flows.iter().filter(|flow| flow.missing() > 0));
        behind.sort_by_key(|flow| std::cmp::Reverse(flow.backlog()));
        let behind = Vec::from_iter(behind.iter().take(3).map(|flow| format!("{} by {}", flow.route, flow.missing())));
        let (faults, arrived): (usize, usize) =
            (schedule.counts().values().sum(), flows.iter().map(Flow::arrived).sum());
        let seconds = start.elapsed().as_secs();
        eprintln!("{seconds} s: {faults} faults, {arrived} deliveries; furthest behind: {}", behind.join(", "));
        for Outcome { name, problems, .. } in flows.iter().map(|flow| Outcome::of(flow, None)) {
            let lines = problems.iter().map(|problem| format!("  {name}: {}", problem.summary));
            lines.filter(|line| shown.insert(line.clone())).for_each(|line| eprintln!("{line}"));
        }
    }
}
