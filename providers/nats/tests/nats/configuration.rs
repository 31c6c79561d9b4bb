//! Mistakes that `pipe validate` finds.

use pipe_testharness::pipe;

use crate::support::block;

#[tokio::test]
async fn mistakes_are_reported_with_their_remedy() {
    let cases = [
        ("input", "nats_queue", "queue = \"a..b\"", "bad `queue`"),
        ("input", "nats_queue", "queue = \"a\"\ndurable = \"a.b\"", "bad `durable`"),
        ("input", "nats_queue", "queue = \"a\"\nstream = \"a/b\"", "bad `stream`"),
        ("input", "nats_queue", "queue = \"a\"\nack_wait = \"0s\"", "more than zero"),
        ("input", "nats", "subject = \"a.>.b\"", "`>` may only come last"),
        ("input", "nats", "subject = \"a\"\ngroup = \"two words\"", "bad `group`"),
        ("input", "nats", "subject = \"a\"\nserver = \"http://127.0.0.1:1\"", "bad `server`"),
        ("output", "nats_queue", "queue = \"a.*\"", "without spaces or wildcards"),
        ("output", "nats", "subject = \"a\"\ncredentials = \"-----BEGIN nothing\"", "holds no user JWT"),
        ("output", "nats", "subject = \"a\"\nserver = \"u:p@127.0.0.1\"\nauth_bearer { token = \"t\" }", "keep one"),
    ];
    for (side, provider, fields, remedy) in cases {
        let file = tempfile::Builder::new().suffix(".hcl").tempfile().unwrap();
        std::fs::write(&file, block(side, provider, fields)).unwrap();
        let finished = pipe(["validate".as_ref(), file.path().as_os_str()]).await;
        assert_eq!(finished.code, Some(2), "{fields}");
        assert!(finished.stderr.contains(remedy), "{fields}\n{}", finished.stderr);
    }
}
