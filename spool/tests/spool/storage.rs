//! The spool by itself, as the engine calls it.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use futures_util::future::try_join_all;
use pipe_api::{Error, Input, Message, Meta, Origin, Progress, Receipt, Room, Settlement, Verdict};
use pipe_spool::{Spool, unread};
use pipe_testharness::direct::{acknowledge, context, read};

const ROOM: Room = Room { count: 1000, bytes: 64 << 20 };

async fn open(data_dir: &Path) -> Result<Arc<Spool>, Error> {
    Spool::open(&context("hooks", data_dir), 1 << 30).await
}

async fn append(spool: &Spool, numbers: std::ops::Range<usize>, size: usize) {
    let messages: Vec<_> = numbers.map(|number| Message::new(vec![b'x'; size], number.to_string())).collect();
    try_join_all(messages.iter().map(|message| spool.append(message))).await.unwrap();
}

async fn settle(reader: &dyn Input, receipts: impl IntoIterator<Item = Receipt>) {
    let settlements = receipts.into_iter().map(|receipt| Settlement { receipt, verdict: Verdict::Ack(None) });
    reader.settle(&settlements.collect::<Vec<_>>()).await.unwrap();
}

fn bookmark(message: &Message) -> Receipt {
    message.origin.bookmark().unwrap()
}

fn progress(unfinished: &[u32]) -> Progress {
    Progress { pipes: u64::MAX - 1, unfinished: unfinished.into() }
}

fn progress_of(messages: &[Message]) -> Vec<Option<Progress>> {
    messages.iter().map(|message| message.origin.progress()).collect()
}

fn ids(messages: &[Message]) -> Vec<String> {
    messages.iter().map(|message| message.origin.id()).collect()
}

fn disk_use(data_dir: &Path) -> u64 {
    let files = std::fs::read_dir(data_dir.join("spool/hooks")).unwrap();
    files.filter_map(|file| file.ok()?.metadata().ok()).map(|file| file.len()).sum()
}

struct Caller;

impl Origin for Caller {
    fn id(&self) -> String {
        "first".into()
    }

    fn meta(&self) -> Meta {
        Meta::from_iter([("path".into(), "/hooks".into())])
    }
}

fn sample() -> Message {
    let mut message = Message::new(&b"\xff\x00body"[..], Caller);
    message.key = Some("key".into());
    message.timestamp = UNIX_EPOCH + Duration::new(1_700_000_000, 5);
    message.headers.push("X-Event", b"push");
    message.headers.push_nullable("Null", None);
    message
}

async fn assert_holds_the_sample(data_dir: &Path) {
    let spool = open(data_dir).await.unwrap();
    let parts = |message: Message| {
        (message.origin.id(), message.origin.meta(), message.body, message.key, message.headers, message.timestamp)
    };
    assert_eq!(spool.size().count, 1);
    assert_eq!(parts(read(&*spool.reader(), 1).await.remove(0)), parts(sample()));
}

#[tokio::test]
async fn a_message_comes_back_whole() {
    let data = tempfile::tempdir().unwrap();
    open(data.path()).await.unwrap().append(&sample()).await.unwrap();
    assert_holds_the_sample(data.path()).await;
}

fn spool_of(segment: &[u8]) -> (tempfile::TempDir, PathBuf) {
    let data = tempfile::tempdir().unwrap();
    let path = data.path().join("spool/hooks/000000000001.redb");
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(&path, segment).unwrap();
    (data, path)
}

/// A segment that holds `sample()`. It is never written again: spools like it are on users' disks.
const VERSION_1: &[u8] = include_bytes!("fixtures/version-1.redb");

#[tokio::test]
async fn a_spool_of_version_1_opens() {
    assert_holds_the_sample(spool_of(VERSION_1).0.path()).await;
}

#[tokio::test]
async fn a_newer_or_damaged_segment_is_refused_by_name() {
    let (data, path) = spool_of(VERSION_1);
    let database = redb::Database::open(&path).unwrap();
    let transaction = database.begin_write().unwrap();
    transaction.open_table(redb::TableDefinition::<&str, u64>::new("facts")).unwrap().insert("version", 3).unwrap();
    transaction.commit().unwrap();
    drop(database);

    for (data, cause) in [(data, "1.redb has format version 3"), (spool_of(&[7; 9000]).0, "1.redb is damaged")] {
        let error = open(data.path()).await.err().unwrap();
        assert!(!error.is_transient() && error.to_string().contains(cause), "{error}");
    }
}

#[tokio::test]
async fn a_changed_byte_is_never_delivered() {
    let mut segment = VERSION_1.to_vec();
    segment[VERSION_1.windows(4).position(|bytes| bytes == b"body").unwrap()] ^= 1;
    let (data, _) = spool_of(&segment);
    let error = open(data.path()).await.unwrap().reader().read(ROOM).await.err().unwrap();
    assert!(error.to_string().contains("1.redb is damaged"), "{error}");
}

#[tokio::test]
async fn the_next_reader_gets_what_has_not_settled() {
    let data = tempfile::tempdir().unwrap();
    let spool = open(data.path()).await.unwrap();
    append(&spool, 0..5, 10).await;
    let reader = spool.reader();
    let messages = read(&*reader, 5).await;
    acknowledge(&*reader, &messages[1..3]).await;
    acknowledge(&*reader, &messages[4..]).await;
    reader.close().await.unwrap();
    append(&spool, 5..6, 10).await;
    assert_eq!(ids(&read(&*spool.reader(), 3).await), ["0", "3", "5"]);

    let size = spool.size();
    drop((reader, spool));
    assert_eq!(unread(data.path(), &[]).unwrap(), ["hooks"]);
    assert!(unread(data.path(), &["hooks"]).unwrap().is_empty());
    let spool = open(data.path()).await.unwrap();
    assert_eq!(spool.size(), size);
    assert_eq!(ids(&read(&*spool.reader(), 3).await), ["0", "3", "5"]);
}

#[tokio::test]
async fn disk_is_freed_even_around_a_held_message() {
    let data = tempfile::tempdir().unwrap();
    let spool = open(data.path()).await.unwrap();
    for start in (0..400).step_by(20) {
        append(&spool, start..start + 20, 200_000).await;
    }
    assert!(disk_use(data.path()) > 80_000_000);

    let reader = spool.reader();
    let mut messages = read(&*reader, 400).await;
    assert_eq!(ids(&messages), (0..400).map(|number| number.to_string()).collect::<Vec<_>>());
    let held = messages.remove(100);
    acknowledge(&*reader, &messages).await;
    let shrunk = async {
        while disk_use(data.path()) > 2_000_000 {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), shrunk).await.unwrap();
    assert_eq!(ids(&read(&*spool.reader(), 1).await), ["100"]);

    append(&spool, 400..401, 10).await;
    let last = read(&*reader, 1).await.remove(0);
    acknowledge(&*reader, &[held, last]).await;
    reader.close().await.unwrap();
    assert_eq!(spool.size(), Room::default());
    assert!(unread(data.path(), &[]).unwrap().is_empty());
}

#[tokio::test]
async fn progress_stays_with_its_message_and_goes_with_it() {
    let (data, _) = spool_of(VERSION_1);
    let spool = open(data.path()).await.unwrap();
    append(&spool, 1..3, 10).await;
    let reader = spool.reader();
    let messages = read(&*reader, 3).await;
    reader.record(&[(messages[0].origin.clone(), progress(&[0, 1, 2])), (bookmark(&messages[2]), progress(&[1]))]);
    reader.record(&[(bookmark(&messages[0]), progress(&[0, 2]))]);
    let expected = [Some(progress(&[0, 2])), None, Some(progress(&[1]))];
    assert_eq!(progress_of(&reader.reread(&Vec::from_iter(messages.iter().map(bookmark))).await.unwrap()), expected);
    reader.close().await.unwrap();
    drop((reader, spool));

    let spool = open(data.path()).await.unwrap();
    let reader = spool.reader();
    let messages = read(&*reader, 3).await;
    assert_eq!(progress_of(&messages), expected);
    settle(&*reader, messages[1..].iter().map(bookmark)).await;
    reader.close().await.unwrap();
    reader.record(&[(bookmark(&messages[1]), progress(&[1]))]);
    drop((reader, spool));

    // The new messages get the rows of the settled ones.
    let spool = open(data.path()).await.unwrap();
    append(&spool, 3..5, 10).await;
    assert_eq!(progress_of(&read(&*spool.reader(), 3).await), [Some(progress(&[0, 2])), None, None]);
}

fn open_segments(data_dir: &Path) -> usize {
    let files = std::fs::read_dir(data_dir.join("spool/hooks")).unwrap();
    let is_open = |path| matches!(redb::ReadOnlyDatabase::open(path), Err(redb::DatabaseError::DatabaseAlreadyOpen));
    files.filter(|file| is_open(file.as_ref().unwrap().path())).count()
}

#[tokio::test]
async fn bookmarks_in_many_segments_are_read_again_in_the_order_asked() {
    const SEGMENTS: usize = 12;
    let data = tempfile::tempdir().unwrap();
    let folder = data.path().join("spool/hooks");
    for segment in 0..SEGMENTS {
        let part = tempfile::tempdir().unwrap();
        append(&open(part.path()).await.unwrap(), segment * 60..segment * 60 + 60, 100).await;
        std::fs::create_dir_all(&folder).unwrap();
        let name = format!("{:012}.redb", segment + 1);
        std::fs::copy(part.path().join("spool/hooks/000000000001.redb"), folder.join(name)).unwrap();
    }
    let spool = open(data.path()).await.unwrap();
    let reader = spool.reader();
    let messages = read(&*reader, SEGMENTS * 60).await;

    // Each segment settles single rows and a long run.
    let waits = |message: &Message| [0, 2, 4, 30, 59].contains(&(message.origin.id().parse::<usize>().unwrap() % 60));
    let (mut waiting, settled): (Vec<_>, Vec<_>) = messages.into_iter().partition(waits);
    settle(&*reader, settled.iter().map(bookmark)).await;
    reader.close().await.unwrap();
    assert_eq!(ids(&read(&*spool.reader(), waiting.len()).await), ids(&waiting));

    waiting.sort_by_key(|message| message.origin.id().chars().rev().collect::<String>());
    let again = reader.reread(&Vec::from_iter(waiting.iter().map(bookmark))).await.unwrap();
    assert_eq!(ids(&again), ids(&waiting));
    assert!(again.iter().all(|message| message.body == [b'x'; 100][..]));
    assert!(open_segments(data.path()) <= 5);
    assert!(!reader.reread(&[bookmark(&settled[0])]).await.err().unwrap().is_transient());

    acknowledge(&*reader, &again).await;
    reader.close().await.unwrap();
    assert_eq!(spool.size(), Room::default());
}

#[tokio::test]
async fn only_an_empty_spool_is_sealed_and_a_limit_opens_it_again() {
    let data = tempfile::tempdir().unwrap();
    let (spool, message) = (open(data.path()).await.unwrap(), sample());
    let (appended, is_sealed) = tokio::join!(biased; spool.append(&message), spool.seal_if_empty());
    assert!(appended.is_ok() && !is_sealed);

    let reader = spool.reader();
    acknowledge(&*reader, &read(&*reader, 1).await).await;
    let (is_sealed, appended) = tokio::join!(biased; spool.seal_if_empty(), spool.append(&message));
    assert!(is_sealed && appended.unwrap_err().is_transient());

    spool.set_max_bytes(1 << 20);
    spool.append(&message).await.unwrap();
    assert_eq!(spool.size().count, 1);
}
