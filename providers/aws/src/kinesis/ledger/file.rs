use std::collections::BTreeMap;

use pipe_api::{Context, Error, StateFile, async_trait};
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;

use super::{Entries, Lease, Ledger, VERSION};
use crate::kinesis::checkpoint::Checkpoint;

/// By stream, then by shard. Other streams' are kept, should the input be pointed back at one.
type Stored = BTreeMap<String, BTreeMap<String, Checkpoint>>;

/// The ledger of a lone replica, in the data directory. Only checkpoints outlive the process.
pub struct FileLedger {
    file: StateFile,
    stream: String,
    state: Mutex<State>,
}

struct State {
    leases: BTreeMap<String, Lease>,
    stored: Stored,
}

impl FileLedger {
    pub fn open(context: &Context, stream: &str) -> Result<Self, Error> {
        let file = StateFile::new(context, "kinesis", VERSION)?;
        let stored: Stored = file.load()?.unwrap_or_default();
        let checkpoints = stored.get(stream).cloned().unwrap_or_default().into_iter();
        let leases = checkpoints.map(|(shard, checkpoint)| (shard, Lease { counter: 1, owner: None, checkpoint }));
        Ok(Self { file, stream: stream.into(), state: Mutex::new(State { leases: leases.collect(), stored }) })
    }

    async fn change(&self, change: impl FnOnce(&mut BTreeMap<String, Lease>)) -> Result<(), Error> {
        let mut state = self.state.lock().await;
        let (mut leases, mut stored) = (state.leases.clone(), state.stored.clone());
        change(&mut leases);
        let checkpoints = leases.iter().map(|(shard, lease)| (shard.clone(), lease.checkpoint.clone()));
        stored.insert(self.stream.clone(), checkpoints.collect());
        if stored != state.stored {
            let file = self.file.clone();
            stored = spawn_blocking(move || file.save(&stored).map(|()| stored)).await.map_err(Error::transient)??;
        }
        *state = State { leases, stored };
        Ok(())
    }
}

#[async_trait]
impl Ledger for FileLedger {
    async fn load(&self) -> Result<Entries, Error> {
        Ok(Entries { leases: self.state.lock().await.leases.clone(), ..Entries::default() })
    }

    /// With a single writer, every counter follows the stored one.
    async fn store(&self, leases: &[(String, Lease)]) -> Vec<Result<bool, Error>> {
        let saved = self.change(|all| all.extend(leases.iter().cloned())).await;
        vec![saved.map(|()| true); leases.len()]
    }

    /// The whole file is written each second.
    fn room_for_runs(&self, is_last: bool) -> usize {
        if is_last { 4 << 20 } else { 256 << 10 }
    }

    async fn forget_shard(&self, shard: &str) -> Result<(), Error> {
        self.change(|all| _ = all.remove(shard)).await
    }
}
