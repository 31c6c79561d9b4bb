//! Both ends of a route, played by AWS's own Python client.

use pipe_testharness::conformance::Provider;
use pipe_testharness::{Gateway, program, run};
use tokio::process::Command;

use crate::kinesis::Stream;
use crate::sqs::{Fifo, Standard};

/// Publishes through SNS to the first queue, then prints what reaches the stream and the last queue.
const PEER: &str = r#"
import boto3, sys, time
moto, kinesis_url, first_arn, stream, last_url = sys.argv[1:]
session = boto3.Session("test", "test", region_name="us-east-1")
sns, sqs = (session.client(name, endpoint_url=moto) for name in ("sns", "sqs"))
kinesis = session.client("kinesis", endpoint_url=kinesis_url)

topic = sns.create_topic(Name=stream)["TopicArn"]
sns.subscribe(TopicArn=topic, Protocol="sqs", Endpoint=first_arn)
user = {"DataType": "String", "StringValue": "ada"}
sns.publish(TopicArn=topic, Message='"quoted" text', Subject="greeting", MessageAttributes={"user": user})

messages = []
while not messages:
    time.sleep(0.2)
    messages = sqs.receive_message(QueueUrl=last_url, AttributeNames=["All"]).get("Messages")
start = kinesis.get_shard_iterator(StreamName=stream, ShardId="shardId-000000000000", ShardIteratorType="TRIM_HORIZON")
[record] = kinesis.get_records(ShardIterator=start["ShardIterator"])["Records"]
print(record["PartitionKey"], record["Data"].decode())
print(messages[0]["Attributes"]["MessageGroupId"], messages[0]["Body"])
"#;

#[tokio::test]
#[ignore = "needs SQS and Kinesis"]
async fn from_sns_through_a_stream_to_a_fifo_queue() {
    let (first, stream, last) = (Standard::create().await, Stream::with_shards(1).await, Fifo::create().await);
    let config = format!(
        r#"
        input "sqs" "first" {{
          {}
          unwrap_sns = true
        }}
        output "kinesis" "into_stream" {{
          {}
          key = "{{{{ Headers.user }}}}"
        }}
        input "kinesis" "from_stream" {{
          {}
        }}
        output "sqs" "last" {{
          {}
        }}
        pipe "there" {{
          input = "first"
          action {{
            output   = "into_stream"
            template = "{{{{ Meta.subject }}}}: {{{{ Raw }}}}"
          }}
        }}
        pipe "back" {{
          input = "from_stream"
          action {{ output = "last" }}
        }}"#,
        first.input(),
        stream.output(),
        stream.input(),
        last.output()
    );
    let _gateway = Gateway::start(config).await;

    let arn = first.attributes().await["QueueArn"].as_str().unwrap().to_owned();
    let mut python = Command::new(program("boto3"));
    python.env_clear().env("AWS_EC2_METADATA_DISABLED", "true").env("AWS_CONFIG_FILE", "/dev/null");
    python.args(["-", &first.sqs.url, &stream.kinesis.url, &arn, &stream.name, &last.url]);
    assert_eq!(run(&mut python, PEER).await.success(), "ada greeting: \"quoted\" text\n".repeat(2));
}
