use std::collections::HashMap;

use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::error::ProvideErrorMetadata;
use aws_sdk_dynamodb::operation::put_item::builders::PutItemFluentBuilder;
use aws_sdk_dynamodb::types::AttributeValue::{self, N, S};
use aws_sdk_dynamodb::types::{
    AttributeDefinition, BillingMode, KeySchemaElement, KeyType, ScalarAttributeType, TableStatus,
};
use futures_util::{StreamExt, stream};
use pipe_api::{Error, async_trait};

use super::{Entries, Lease, Ledger, VERSION};
use crate::failure;

/// The partition key: an input's name and its stream.
const CONSUMER: &str = "consumer";
/// The sort key: a shard's id, `start`, or [`REPLICA`] and a replica's name.
const ENTRY: &str = "entry";
const KEYS: [(&str, KeyType); 2] = [(CONSUMER, KeyType::Hash), (ENTRY, KeyType::Range)];
const REPLICA: &str = "replica/";
const WRITES_AT_ONCE: usize = 16;
const WRITE: &str = "write to the lease table";

/// The ledger that replicas share, in DynamoDB. Every write is to a single item.
pub struct TableLedger {
    client: Client,
    table: String,
    consumer: AttributeValue,
}

impl TableLedger {
    /// Makes the table if it is missing.
    pub async fn open(client: Client, table: &str, consumer: String) -> Result<Self, Error> {
        let ledger = Self { client, table: table.into(), consumer: S(consumer) };
        if !ledger.is_ready().await? {
            return Err(Error::transient("the lease table is still being created"));
        }
        Ok(ledger)
    }

    async fn is_ready(&self) -> Result<bool, Error> {
        let table = match self.client.describe_table().table_name(&self.table).send().await {
            Ok(reply) => reply.table,
            Err(error) if failure::is_missing(&error) => return self.create().await.map(|()| false),
            Err(error) => return Err(failure::call("look up the lease table", &error)),
        };
        let Some(table) = table else { return Ok(false) };
        if !table.key_schema().iter().map(|key| (key.attribute_name(), key.key_type.clone())).eq(KEYS) {
            return Err(Error::permanent(format!(
                "the table in `lease_table` belongs to something else: its keys are not `{CONSUMER}` and `{ENTRY}`; \
                 name a new table, and it will be made"
            )));
        }
        Ok(table.table_status != Some(TableStatus::Creating))
    }

    async fn create(&self) -> Result<(), Error> {
        let mut call = self.client.create_table().table_name(&self.table).billing_mode(BillingMode::PayPerRequest);
        for (name, role) in KEYS {
            let attribute = AttributeDefinition::builder().attribute_name(name).attribute_type(ScalarAttributeType::S);
            let key = KeySchemaElement::builder().attribute_name(name).key_type(role);
            call = call.attribute_definitions(attribute.build().map_err(Error::permanent)?);
            call = call.key_schema(key.build().map_err(Error::permanent)?);
        }
        call.send().await.map(drop).map_err(|error| failure::call("create the lease table", &error))
    }

    fn put(&self, entry: String, counter: u64) -> PutItemFluentBuilder {
        let call = self.client.put_item().table_name(&self.table);
        let call = call.item(CONSUMER, self.consumer.clone()).item(ENTRY, S(entry));
        call.item("version", N(VERSION.to_string())).item("counter", N(counter.to_string()))
    }

    async fn store_one(&self, shard: &str, lease: &Lease) -> Result<bool, Error> {
        let mut call = self.put(shard.into(), lease.counter).item("checkpoint", S(lease.checkpoint.clone().into()));
        if let Some(owner) = &lease.owner {
            call = call.item("owner", S(owner.clone()));
        }
        call = match lease.counter - 1 {
            0 => call.condition_expression("attribute_not_exists(#counter)"),
            seen => {
                call.condition_expression("#counter = :seen").expression_attribute_values(":seen", N(seen.to_string()))
            }
        };
        match call.expression_attribute_names("#counter", "counter").send().await {
            Ok(_) => Ok(true),
            Err(error) if error.code() == Some("ConditionalCheckFailedException") => Ok(false),
            Err(error) => Err(failure::call(WRITE, &error)),
        }
    }

    async fn delete(&self, entry: String) -> Result<(), Error> {
        let call = self.client.delete_item().table_name(&self.table);
        let deleted = call.key(CONSUMER, self.consumer.clone()).key(ENTRY, S(entry)).send().await;
        deleted.map(drop).map_err(|error| failure::call(WRITE, &error))
    }
}

#[async_trait]
impl Ledger for TableLedger {
    async fn load(&self) -> Result<Entries, Error> {
        let query = self.client.query().table_name(&self.table).consistent_read(true);
        let query = query.key_condition_expression("#consumer = :consumer");
        let query = query.expression_attribute_names("#consumer", CONSUMER);
        let query = query.expression_attribute_values(":consumer", self.consumer.clone());
        let items = query.into_paginator().items().send().try_collect().await;
        let mut entries = Entries::default();
        for item in items.map_err(|error| failure::call("read the lease table", &error))? {
            add(&mut entries, &item)?;
        }
        Ok(entries)
    }

    async fn store(&self, leases: &[(String, Lease)]) -> Vec<Result<bool, Error>> {
        let writes = Vec::from_iter(leases.iter().map(|(shard, lease)| self.store_one(shard, lease)));
        stream::iter(writes).buffered(WRITES_AT_ONCE).collect().await
    }

    /// An item holds 400 KB, but each KB written is billed and counts against the key's 1,000 a second.
    fn room_for_runs(&self, is_last: bool) -> usize {
        if is_last { 128 << 10 } else { 8 << 10 }
    }

    async fn forget_shard(&self, shard: &str) -> Result<(), Error> {
        self.delete(shard.into()).await
    }

    async fn beat(&self, replica: &str, count: u64) -> Result<(), Error> {
        let beaten = self.put(format!("{REPLICA}{replica}"), count).send().await;
        beaten.map(drop).map_err(|error| failure::call(WRITE, &error))
    }

    async fn forget_replica(&self, replica: &str) -> Result<(), Error> {
        self.delete(format!("{REPLICA}{replica}")).await
    }
}

fn add(entries: &mut Entries, item: &HashMap<String, AttributeValue>) -> Result<(), Error> {
    let text = |name: &str| item.get(name)?.as_s().ok().cloned();
    let number = |name: &str| item.get(name)?.as_n().ok()?.parse::<i64>().ok()?.try_into().ok();
    let entry = text(ENTRY).unwrap_or_default();
    let damaged =
        || Error::permanent(format!("the lease table's item `{entry}` is damaged; delete it to read from the start"));

    let version: u64 = number("version").ok_or_else(damaged)?;
    if !(1..=VERSION.into()).contains(&version) {
        return Err(Error::permanent(format!(
            "the lease table's item `{entry}` has format version {version}, and this pipe reads 1 to {VERSION}; \
             run the release that wrote it"
        )));
    }
    let counter = number("counter").filter(|&counter| counter > 0).ok_or_else(damaged)?;
    if let Some(replica) = entry.strip_prefix(REPLICA) {
        entries.heartbeats.insert(replica.into(), counter);
    } else {
        let checkpoint = text("checkpoint").and_then(|text| text.try_into().ok()).ok_or_else(damaged)?;
        entries.leases.insert(entry, Lease { counter, owner: text("owner"), checkpoint });
    }
    Ok(())
}
