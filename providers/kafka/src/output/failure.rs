//! Whose fault it is when librdkafka reports a failure.

use pipe_api::ErrorKind;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

pub fn code_of(error: &KafkaError) -> Code {
    match error {
        KafkaError::AdminOp(code) => *code,
        _ => error.rdkafka_error_code().unwrap_or(Code::Unknown),
    }
}

pub fn kind_of(code: Code) -> ErrorKind {
    match code {
        Code::MessageSizeTooLarge
        | Code::MessageBatchTooLarge
        | Code::InvalidRecord
        | Code::InvalidDifferentRecord
        | Code::InvalidTimestamp
        | Code::InvalidTopic => ErrorKind::Permanent,
        // A broker refuses a bad record at once. What librdkafka retries until the record's time
        // is up is a lost connection, a missing leader or too few replicas.
        Code::MessageTimedOut
        | Code::OperationTimedOut
        | Code::RequestTimedOut
        | Code::BrokerTransportFailure
        | Code::AllBrokersDown
        | Code::Resolve
        | Code::SSL
        | Code::NetworkException
        | Code::BrokerNotAvailable
        | Code::LeaderNotAvailable
        | Code::NotLeaderForPartition
        | Code::NotEnoughReplicas
        | Code::NotEnoughReplicasAfterAppend
        | Code::KafkaStorageError => ErrorKind::Outage,
        Code::ThrottlingQuotaExceeded => ErrorKind::Throttled,
        Code::UnknownTopic | Code::UnknownTopicOrPartition => ErrorKind::Missing,
        _ => ErrorKind::Transient,
    }
}
