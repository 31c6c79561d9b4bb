//! `--watch`. It compares contents, which works through symlink swaps and on network file systems.

use std::path::PathBuf;
use std::time::Duration;

use pipe_api::config::Findings;

use crate::config::Sources;

const INTERVAL: Duration = Duration::from_millis(500);

/// The files of a configuration, each with a hash of what it holds, in order.
type Snapshot = Vec<(PathBuf, u64)>;

/// Returns once the configuration differs from `loaded` and has stopped changing.
pub async fn changed(paths: &[PathBuf], loaded: &[(PathBuf, u64)]) {
    let loaded = sorted(loaded.to_vec());
    let mut last = loaded.clone();
    loop {
        tokio::time::sleep(INTERVAL).await;
        let (paths, known) = (paths.to_vec(), loaded.clone());
        let Ok(now) = tokio::task::spawn_blocking(move || snapshot(&paths, known)).await else { continue };
        // A file that is still being written is left until the next look.
        if now != loaded && now == last {
            return;
        }
        last = now;
    }
}

fn snapshot(paths: &[PathBuf], known: Snapshot) -> Snapshot {
    let mut findings = Findings::default();
    let found = paths.iter().flat_map(|path| Sources::find(path)).flatten();
    for path in found.chain(known.into_iter().map(|(path, _)| path)) {
        let _ = findings.read(&path);
    }
    sorted(findings.files)
}

fn sorted(mut files: Snapshot) -> Snapshot {
    files.sort_unstable();
    files.dedup();
    files
}
