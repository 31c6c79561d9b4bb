use pipe_testharness::{Gateway, eventually, http_client};

use crate::browser::Browser;
use crate::shop::{Shop, stuck};

const DESKTOP: u32 = 1280;
const PHONE: u32 = 375;
const MARKUP: &str = "<img src=x onerror=alert(1)><b>bold</b>";

#[tokio::test]
async fn the_page_may_load_nothing_from_outside() {
    let shop = Shop::open().await;
    let page = http_client().get(shop.gateway.admin_url("/")).send().await.unwrap();
    let policy = page.headers()["content-security-policy"].to_str().unwrap();
    assert!(policy.starts_with("default-src 'none';"), "{policy}");
    let mut sources = policy.split(';').flat_map(|directive| directive.split_whitespace().skip(1));
    assert!(sources.all(|source| ["'none'", "'self'", "'script'"].contains(&source)), "{policy}");
}

#[tokio::test]
#[ignore = "needs Chromium and chromedriver"]
async fn shows_rates_and_after_unlocking_taps_messages_as_text() {
    let mut shop = Shop::open_with(|setup| setup.args(["--admin-token", "sésame"])).await;
    let browser = Browser::open(&shop.gateway.admin_url("/"), DESKTOP).await;
    browser.wait_for(".verdict h2", "All is well").await;
    assert_eq!(browser.texts("#topology .name").await, ["orders", "billing", "charge"]);
    eventually("a rate on both edges", async || {
        shop.order("fine").await;
        browser.texts(".edge.busy").await.len() == 2
    })
    .await;
    browser.wait_for(".node.pipe", "p99").await;

    shop.order("bad card").await;
    browser.wait_for(".last", "(text withheld)").await;
    browser.type_in("#token", "wrong\n").await;
    browser.wait_for("#lock-reason", "not the gateway's token").await;
    browser.type_in("#token", "sésame\n").await;
    browser.wait_for(".last", "400").await;

    browser.click("#pipes a").await;
    browser.wait_for("#facts", "Last errors").await;
    browser.click("#tap").await;
    browser.wait_for("#tap-state", "Waiting").await;
    shop.order(&format!("bad {MARKUP}")).await;
    browser.wait_for(".step.bad", "failed").await;
    assert_eq!(browser.texts("[data-label=before]").await, [format!(r#"{{"note":"bad {MARKUP}"}}"#)]);
    assert_eq!(browser.texts("[data-label=after]").await, [format!("note: bad {MARKUP}")]);
    assert!(browser.texts("dialog img, dialog b, main img, main b").await.is_empty());
    for _ in 0..10 {
        shop.order("fine").await;
    }
    browser.wait_for("#tap-state", "Captured 10 messages").await;
    browser.assert_quiet_console().await;

    shop.gateway.stop().await;
    browser.wait_for(".verdict", "The gateway does not answer").await;
}

#[tokio::test]
#[ignore = "needs Chromium and chromedriver"]
async fn says_what_is_down_held_and_refused() {
    let gateway = stuck().start().await;
    gateway.reload("pipe \"<b>\" {");
    let browser = Browser::open(&gateway.admin_url("/"), DESKTOP).await;
    for problem in ["The output “archive” is down", "The pipe “store” holds 1 message", "reload was refused", "<b>"]
    {
        browser.wait_for(".verdict li", problem).await;
    }
    assert_eq!(browser.texts(".node.bad .name").await, ["archive", "store"]);
    assert_eq!(browser.evaluate("document.title").await, "3 problems · pipe");
    browser.assert_quiet_console().await;
}

#[tokio::test]
#[ignore = "needs Chromium and chromedriver"]
async fn among_a_hundred_pipes_on_a_phone_the_failing_one_comes_first() {
    let pipe = |number| {
        let template = if number == 77 { "{{ JSON.missing }}" } else { "fine" };
        format!(
            "pipe \"<i>pipe {number}\" {{\n input = \"clock\"\n action {{\n output = \"nowhere\"\n template = \"{template}\"\n }}\n}}\n"
        )
    };
    let endpoints = "input \"timer\" \"clock\" { every = \"1s\" }\noutput \"discard\" \"nowhere\" {}\n";
    let gateway = Gateway::start(endpoints.to_owned() + &(0..100).map(pipe).collect::<String>()).await;
    let browser = Browser::open(&gateway.admin_url("/"), PHONE).await;
    browser.wait_for(".verdict li.bad", "The pipe “<i>pipe 77” fails").await;
    let rows = browser.texts("#pipes tbody th").await;
    assert_eq!((rows.len(), rows[0].as_str()), (100, "<i>pipe 77"));
    assert_eq!(browser.texts(".node.pipe.bad title").await, ["<i>pipe 77"]);
    assert_eq!(browser.evaluate("document.documentElement.scrollWidth").await, PHONE);

    browser.type_in("#filter", "PIPE 42").await;
    assert_eq!(browser.texts(".node.pipe title").await, ["<i>pipe 42"]);
    browser.click("#pipes a").await;
    browser.wait_for("#facts", "delivered").await;
    browser.click("#tap").await;
    browser.wait_for(".step", "action → nowhere").await;
    browser.assert_quiet_console().await;
}
