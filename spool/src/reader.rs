use std::sync::Arc;

use parking_lot::Mutex;
use pipe_api::{Error, Input, Message, Progress, Receipt, Room, Settlement, async_trait};

use crate::Spool;
use crate::origin::Bookmark;
use crate::queue::Address;
use crate::worker::{Command, Read};

pub struct Reader {
    spool: Arc<Spool>,
    next: Mutex<Address>,
}

impl Reader {
    pub fn new(spool: Arc<Spool>) -> Self {
        Self { spool, next: Mutex::default() }
    }
}

#[async_trait]
impl Input for Reader {
    async fn read(&self, room: Room) -> Result<Option<Vec<Message>>, Error> {
        let from = *self.next.lock();
        let messages = self.spool.ask(|reply| Command::Read(Read { from, room, reply })).await?;
        if let Some(last) = messages.last().and_then(|message| Bookmark::of(&message.origin)) {
            *self.next.lock() = Address { row: last.address.row + 1, ..last.address };
        }
        Ok(Some(messages))
    }

    /// A message that is handed back stays where it is, for the next reader.
    async fn settle(&self, settlements: &[Settlement]) -> Result<(), Error> {
        let acknowledged = settlements.iter().filter(|settlement| settlement.verdict.is_ack());
        let bookmarks = acknowledged.filter_map(|settlement| Bookmark::of(&settlement.receipt));
        self.spool.tell(Command::Settle(bookmarks.collect()));
        Ok(())
    }

    fn record(&self, progress: &[(Receipt, Progress)]) {
        let locate =
            |(receipt, progress): &(Receipt, Progress)| Some((Bookmark::of(receipt)?.address, progress.clone()));
        self.spool.tell(Command::Record(progress.iter().filter_map(locate).collect()));
    }

    async fn reread(&self, bookmarks: &[Receipt]) -> Result<Vec<Message>, Error> {
        let addresses: Option<_> = bookmarks.iter().map(|receipt| Some(Bookmark::of(receipt)?.address)).collect();
        let addresses = addresses.ok_or_else(|| Error::permanent("a spool can read again only its own messages"))?;
        self.spool.ask(|reply| Command::Reread(addresses, reply)).await
    }

    async fn close(&self) -> Result<(), Error> {
        self.spool.ask(Command::Tidy).await
    }
}
