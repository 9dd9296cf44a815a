//! Webhooks that come in.

use hmac::{Hmac, KeyInit, Mac};
use rheo_core::limits::{DEFAULT_PAYLOAD_BYTES, KEY_BYTES};
use rheo_http::{Hook, Right, Scheme, Token};
use serde_json::{Value, json};
use sha2::Sha256;

use crate::{
    harness::{Database, Reply, SECRET, Served},
    python,
};

/// The example in GitHub's guide to validating deliveries.
const GITHUB_SECRET: &str = "It's a Secret to Everybody";
const GITHUB_BODY: &str = "Hello, World!";
const GITHUB_SIGNATURE: &str =
    "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17";

async fn serve(read_only: bool) -> Served {
    let hook = |name, scheme, secret| Hook::new(name, scheme, ["whsec_b2xk", secret]).unwrap();
    let github = hook("github", Scheme::GitHub, GITHUB_SECRET).key_field("repository.id");
    Database::memory()
        .serve_with(|api| {
            (if read_only { api.read_only() } else { api })
                .token(Token::new(SECRET, [Right::Admin]).unwrap())
                .hook("github", github.keep_header("X-GitHub-Hook-ID").unwrap())
                .hook("stripe", hook("stripe", Scheme::Stripe, SECRET))
                .hook("standard", hook("standard", Scheme::Standard, SECRET))
        })
        .await
}

fn github_signature(body: &str) -> String {
    let mac = Hmac::<Sha256>::new_from_slice(GITHUB_SECRET.as_bytes()).unwrap().chain_update(body);
    format!("sha256={}", hex::encode(mac.finalize().into_bytes()))
}

async fn from_github(served: &Served, id: &str, signature: &str, body: &str) -> Reply {
    let headers = [
        ("x-hub-signature-256", signature),
        ("x-github-delivery", id),
        ("x-github-event", "issues"),
        ("x-github-hook-id", "7"),
        ("content-type", "application/x-www-form-urlencoded"),
        ("host", "hooks.shop.example"),
    ];
    served.send("POST", "/v1/hooks/github", &headers, body).await
}

#[tokio::test]
async fn what_the_senders_own_libraries_sign_is_stored_once() {
    let served = serve(false).await;
    let body = "{\n  \"id\": \"evt_1\",\n  \"type\": \"invoice.paid\"\n}\n";
    let signed = python::client("sign", json!({ "body": body, "secret": SECRET })).await;
    for (hook, id) in [("standard", "msg_1"), ("stripe", "evt_1")] {
        let send = async |headers: &Value, prefix: &str, body: &str| {
            let headers = headers[hook].as_object().unwrap().iter();
            let headers: Vec<_> =
                headers.map(|(name, it)| (name.replace("webhook-", prefix), it)).collect();
            let headers: Vec<_> =
                headers.iter().map(|(name, it)| (&**name, it.as_str().unwrap())).collect();
            served.send("POST", &format!("/v1/hooks/{hook}"), &headers, body).await
        };
        send(&signed["old"], "webhook-", body).await.fails(401, "Denied", "five minutes");
        send(&signed["fresh"], "webhook-", body.trim()).await.fails(401, "Denied", "signature");
        served.post(&format!("/v1/hooks/{hook}"), json!({})).await.fails(401, "Denied", "missing");
        for (prefix, duplicate) in [("webhook-", false), ("svix-", true)] {
            let reply = send(&signed["fresh"], prefix, body).await;
            assert_eq!(reply.ok()["results"][0]["duplicate"], duplicate);
        }
        let [record] = &served.log.query(hook).await.unwrap()[..] else { panic!("not one event") };
        assert_eq!((record.id(), record.event_type()), (id, "invoice.paid"));
        assert_eq!((record.payload(), record.headers().count()), (body.as_bytes(), 0));
    }
}

#[tokio::test]
async fn a_github_webhook_is_verified_and_read_out_of_its_form() {
    let served = serve(false).await;
    from_github(&served, "a", GITHUB_SIGNATURE, "Hello").await.fails(401, "Denied", "signature");
    from_github(&served, "a", "sha256=", GITHUB_BODY).await.fails(401, "Denied", "signature");
    from_github(&served, "a", GITHUB_SIGNATURE, GITHUB_BODY).await.ok();

    let json = r#"{"action":"opened","repository":{"id":42}}"#;
    let form =
        form_urlencoded::Serializer::new(String::new()).append_pair("payload", json).finish();
    from_github(&served, "b", &github_signature(&form), &form).await.ok();

    let records = served.log.query("github").by_position().await.unwrap();
    let stored = records.iter().map(|it| (it.id(), it.event_type(), it.key(), it.payload()));
    let expected = [
        ("a", "issues", None, GITHUB_BODY.as_bytes()),
        ("b", "issues.opened", Some("42"), json.as_bytes()),
    ];
    assert_eq!(Vec::from_iter(stored), expected);
    assert_eq!(Vec::from_iter(records[1].headers()), [("x-github-hook-id", "7")]);
}

#[tokio::test]
async fn a_webhook_is_stored_though_it_is_large_or_its_key_cannot_be_one() {
    let served = serve(false).await;
    let bodies = [
        ("large", json!({ "diff": "x".repeat(DEFAULT_PAYLOAD_BYTES) })),
        ("long", json!({ "repository": { "id": "x".repeat(KEY_BYTES + 1) } })),
        ("nul", json!({ "repository": { "id": "\0" } })),
    ];
    for (id, body) in bodies {
        let body = body.to_string();
        from_github(&served, id, &github_signature(&body), &body).await.ok();
    }
    let records = served.log.query("github").by_position().await.unwrap();
    let stored = Vec::from_iter(records.iter().map(|it| (it.id(), it.key())));
    assert_eq!(stored, [("large", None), ("long", None), ("nul", None)]);
}

#[tokio::test]
async fn a_webhook_that_is_not_stored_gets_no_2xx() {
    let (served, read_only) = (serve(false).await, serve(true).await);
    served.post("/v1/hooks/other", json!({})).await.fails(404, "NotFound", "other");
    from_github(&read_only, "a", GITHUB_SIGNATURE, GITHUB_BODY).await.fails(
        403,
        "Denied",
        "read-only",
    );
    served.log.close().await.unwrap();
    from_github(&served, "a", GITHUB_SIGNATURE, GITHUB_BODY).await.fails(503, "Closed", "again");
}
