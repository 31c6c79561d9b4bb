use std::sync::Arc;

use parking_lot::Mutex;
use pipe_api::{Error, Input, Message, Room, Settlement, async_trait};

use crate::Spool;
use crate::queue::Address;
use crate::record::Spooled;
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
        if let Some(last) = messages.last().and_then(|message| message.origin.downcast_ref::<Spooled>()) {
            *self.next.lock() = Address { row: last.address.row + 1, ..last.address };
        }
        Ok(Some(messages))
    }

    /// A message that is handed back stays where it is, for the next reader.
    async fn settle(&self, settlements: &[Settlement]) -> Result<(), Error> {
        let acknowledged = settlements.iter().filter(|settlement| settlement.verdict.is_ack());
        let spooled = acknowledged.filter_map(|settlement| settlement.receipt.downcast_ref::<Spooled>());
        self.spool.tell(Command::Settle(spooled.map(|spooled| (spooled.address, spooled.size)).collect()));
        Ok(())
    }

    async fn close(&self) -> Result<(), Error> {
        self.spool.ask(Command::Tidy).await
    }
}
