use std::time::Duration;

use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

/// How long any wait may take. Only a failing test waits this long, so it allows for a very busy machine.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// What a check of [`eventually`] returns: a `bool`, or an `Option` of the thing waited for.
pub trait Outcome {
    type Found;
    fn found(self) -> Option<Self::Found>;
}

impl Outcome for bool {
    type Found = ();
    fn found(self) -> Option<()> {
        self.then_some(())
    }
}

impl<T> Outcome for Option<T> {
    type Found = T;
    fn found(self) -> Option<T> {
        self
    }
}

/// Repeats a check until it holds: `eventually("the file", async || path.exists()).await`.
pub async fn eventually<O: Outcome>(what: &str, mut check: impl AsyncFnMut() -> O) -> O::Found {
    within(what, async {
        let mut pause = Duration::from_millis(5);
        loop {
            if let Some(found) = check().await.found() {
                return found;
            }
            sleep(pause).await;
            pause = (pause * 2).min(Duration::from_millis(100));
        }
    })
    .await
}

/// Awaits a future for at most [`PATIENCE`].
pub async fn within<T>(what: &str, future: impl Future<Output = T>) -> T {
    timeout(PATIENCE, future).await.unwrap_or_else(|_| panic!("gave up after {PATIENCE:?} of waiting for {what}"))
}

/// Waits until something listens on a loopback port.
pub async fn wait_for_port(port: u16) {
    eventually(&format!("port {port} to open"), async || TcpStream::connect(("127.0.0.1", port)).await.is_ok()).await;
}
