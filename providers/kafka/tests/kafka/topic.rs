//! A topic on the shared broker, with clients that are not the gateway's.

use std::sync::LazyLock;
use std::time::Duration;

use pipe_testharness::{PATIENCE, eventually, run, server, unique};
use rdkafka::admin::{
    AdminClient, AdminOptions, AlterConfig, NewPartitions, NewTopic, ResourceSpecifier, TopicReplication,
};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::message::OwnedMessage;
use rdkafka::producer::{FutureProducer, FutureRecord};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use tokio::process::Command;

static ADMIN: LazyLock<AdminClient<DefaultClientContext>> = LazyLock::new(|| client().create().unwrap());
static PRODUCER: LazyLock<FutureProducer> =
    LazyLock::new(|| client().set("enable.idempotence", "true").set("max.in.flight", "1").create().unwrap());

pub type Outgoing<'a> = FutureRecord<'a, [u8], [u8]>;

pub fn client() -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", server("KAFKA")).set("partitioner", "murmur2_random");
    config.set("allow.auto.create.topics", "false");
    config
}

/// Its name is that of the group that reads it, too.
pub struct Topic {
    pub name: String,
    partitions: i32,
    consumer: BaseConsumer,
    arrived: Vec<OwnedMessage>,
}

impl Topic {
    pub async fn new(partitions: i32) -> Self {
        Self::named(unique("pipe"), partitions, &[]).await
    }

    pub async fn named(name: String, partitions: i32, settings: &[(&str, &str)]) -> Self {
        let topic =
            NewTopic { config: settings.to_vec(), ..NewTopic::new(&name, partitions, TopicReplication::Fixed(1)) };
        ADMIN.create_topics([&topic], &AdminOptions::new()).await.unwrap().remove(0).unwrap();
        let consumer = client().set("group.id", &name).set("enable.auto.commit", "false").create().unwrap();
        let topic = Self { name, partitions, consumer, arrived: Vec::new() };
        topic.await_leaders().await;
        topic
    }

    pub async fn grow(&mut self, partitions: i32) {
        let grown = NewPartitions::new(&self.name, partitions as usize);
        ADMIN.create_partitions([&grown], &AdminOptions::new()).await.unwrap().remove(0).unwrap();
        self.partitions = partitions;
        self.await_leaders().await;
    }

    /// Makes it a compacted topic, and waits until the broker refuses a record without a key.
    pub async fn compact(&self) {
        let (topic, options) = (ResourceSpecifier::Topic(&self.name), AdminOptions::new());
        let change = AlterConfig::new(topic).set("cleanup.policy", "compact");
        ADMIN.alter_configs([&change], &options).await.unwrap().remove(0).unwrap();
        eventually("a record without a key to be refused", async || {
            let producer: FutureProducer = client().create().unwrap();
            producer.send_result(self.record().payload(b"probe")).unwrap().await.unwrap().is_err()
        })
        .await;
    }

    pub async fn delete(self) -> String {
        ADMIN.delete_topics(&[&self.name], &AdminOptions::new()).await.unwrap().remove(0).unwrap();
        self.name
    }

    async fn await_leaders(&self) {
        eventually("the partitions to have leaders", async || {
            // Asking for the metadata also replaces what the client has cached.
            let (client, timeout) = (ADMIN.inner(), Duration::from_secs(5));
            client.fetch_metadata(Some(&self.name), timeout).is_ok()
                && (0..self.partitions).all(|partition| client.fetch_watermarks(&self.name, partition, timeout).is_ok())
        })
        .await;
    }

    /// The fields of an output that writes to it.
    pub fn fields(&self) -> String {
        format!("brokers = \"{}\"\ntopic = \"{}\"\n", server("KAFKA"), self.name)
    }

    /// The fields of an input that reads it with default settings.
    pub fn default_input(&self) -> String {
        format!("{}group = \"{}\"\n", self.fields(), self.name)
    }

    /// The same, with a session that soon ends after a kill.
    pub fn input(&self) -> String {
        self.default_input() + "properties = { \"session.timeout.ms\" = 2000, \"heartbeat.interval.ms\" = 200 }\n"
    }

    pub fn record(&self) -> Outgoing<'_> {
        FutureRecord::to(&self.name)
    }

    pub async fn send(&self, records: impl IntoIterator<Item = Outgoing<'_>>) {
        send_with(&PRODUCER, records).await;
    }

    /// Sends each number as a record that has it as key and value.
    pub async fn send_numbers(&self, numbers: impl IntoIterator<Item = usize>) {
        let texts: Vec<String> = numbers.into_iter().map(|number| number.to_string()).collect();
        self.send(texts.iter().map(|text| self.record().key(text.as_bytes()).payload(text.as_bytes()))).await;
    }

    /// Runs kcat on this topic, and gives what it printed.
    pub async fn kcat(&self, arguments: &[&str], stdin: impl AsRef<[u8]>) -> String {
        let mut kcat = Command::new("kcat");
        run(kcat.args(["-q", "-b", &server("KAFKA"), "-t", &self.name]).args(arguments), stdin).await.success()
    }

    /// The records that have arrived since the last call.
    pub fn poll(&self) -> Vec<OwnedMessage> {
        if self.consumer.assignment().unwrap().count() == 0 {
            self.consumer.assign(&self.all_partitions(Offset::Beginning)).unwrap();
        }
        std::iter::from_fn(|| self.consumer.poll(Duration::ZERO)).flatten().map(|record| record.detach()).collect()
    }

    /// Waits until the topic holds at least `count` records, and gives all that it holds.
    pub async fn records(&mut self, count: usize) -> &[OwnedMessage] {
        eventually(&format!("{count} records"), async || {
            let arrived = self.poll();
            self.arrived.extend(arrived);
            self.arrived.len() >= count.max(self.end() as usize)
        })
        .await;
        &self.arrived
    }

    pub async fn texts(&mut self, count: usize) -> Vec<String> {
        self.records(count).await.iter().map(text).collect()
    }

    /// The sum of the partitions' end offsets.
    pub fn end(&self) -> i64 {
        let ends = ADMIN.inner();
        (0..self.partitions).map(|partition| ends.fetch_watermarks(&self.name, partition, PATIENCE).unwrap().1).sum()
    }

    /// The group's offset for each partition, 0 where it has none.
    pub fn committed(&self) -> Vec<i64> {
        let committed = self.consumer.committed_offsets(self.all_partitions(Offset::Invalid), PATIENCE).unwrap();
        committed.elements().iter().map(|entry| entry.offset().to_raw().unwrap().max(0)).collect()
    }

    /// The metadata of the group's commit in the first partition.
    pub fn commit_metadata(&self) -> String {
        let committed = self.consumer.committed_offsets(self.all_partitions(Offset::Invalid), PATIENCE).unwrap();
        committed.elements()[0].metadata().into()
    }

    /// Moves the group, which must be empty, as an operator's tool does.
    pub fn commit(&self, offset: i64, metadata: &str) {
        let list = self.all_partitions(Offset::Offset(offset));
        list.elements().iter_mut().for_each(|entry| entry.set_metadata(metadata));
        self.consumer.commit(&list, CommitMode::Sync).unwrap();
    }

    pub async fn await_all_committed(&self) {
        eventually("the group's lag to reach 0", async || self.committed().iter().sum::<i64>() == self.end()).await;
    }

    fn all_partitions(&self, offset: Offset) -> TopicPartitionList {
        let mut list = TopicPartitionList::new();
        list.add_partition_range(&self.name, 0, self.partitions - 1);
        list.set_all_offsets(offset).unwrap();
        list
    }
}

pub async fn send_with(producer: &FutureProducer, records: impl IntoIterator<Item = Outgoing<'_>>) {
    let sent: Vec<_> = records.into_iter().map(|record| producer.send_result(record).unwrap()).collect();
    for delivery in sent {
        delivery.await.unwrap().map_err(|(error, _)| error).unwrap();
    }
}

pub fn text(record: &OwnedMessage) -> String {
    String::from_utf8_lossy(record.payload().unwrap_or_default()).into_owned()
}
