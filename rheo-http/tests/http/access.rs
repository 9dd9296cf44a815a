//! Tokens, other sites' pages, read-only servers and the configuration file.

use axum::Router;
use rheo_core::{ErrorKind, Event, Log};
use rheo_http::{Api, Config, Right, Token};
use serde_json::json;
use tokio::net::TcpListener;

use crate::harness::{Database, G, Reply, S, Served, each, open, secret_of};

const RIGHTS: [(&str, Right); 4] = [
    ("append", Right::Append),
    ("read", Right::Read),
    ("consume", Right::Consume),
    ("admin", Right::Admin),
];

/// The method, a path and the right of each operation that needs one.
async fn guarded(served: &Served) -> Vec<(String, String, String)> {
    let (description, mut found) = (served.get("/openapi.json").await.ok(), Vec::new());
    for (path, operations) in description["paths"].as_object().unwrap() {
        for (method, operation) in operations.as_object().unwrap() {
            match operation["security"][0]["token"][0].as_str() {
                Some(right) => {
                    found.push((method.to_uppercase(), path.replace(['{', '}'], ""), right.into()));
                }
                None => {
                    assert!(["/healthz", "/openapi.json", "/v1/hooks/{hook}"].contains(&&**path))
                }
            }
        }
    }
    found
}

async fn with_token(served: &Served, token: &str, method: &str, path: &str) -> Reply {
    served
        .send(method, path, &[("authorization", &format!("Bearer {}", secret_of(token)))], "")
        .await
}

#[tokio::test]
async fn every_route_needs_its_right_and_its_stream() {
    let tokens = RIGHTS.map(|(name, right)| Token::new(&secret_of(name), [right]).unwrap());
    let narrow = Token::new(&secret_of("narrow"), [Right::Admin]).unwrap().streams(["s"]);
    let served = Database::memory()
        .serve_with(|api| tokens.into_iter().fold(api, Api::token).token(narrow))
        .await;
    for (method, path, right) in guarded(&served).await {
        assert_eq!(method == "GET", right == "read", "{path}");
        let missing = served.send(&method, &path, &[], "").await;
        missing.fails(401, "Denied", "Authorization");
        assert_eq!(missing.header("www-authenticate"), Some("Bearer"));
        with_token(&served, "admi", &method, &path).await.fails(401, "Denied", "not known");
        for (token, _) in RIGHTS {
            // The body is left unread, since that of a tail never ends.
            let bearer = format!("Bearer {}", secret_of(token));
            let headers = [("authorization", &*bearer)];
            let status = open(served.address, &method, &path, &headers, "").await.status().as_u16();
            assert_eq!(
                status != 403,
                token == right || token == "admin",
                "{token} {method} {path}"
            );
        }
        if path != "/v1/streams" {
            with_token(&served, "narrow", &method, &path).await.fails(403, "Denied", "no access");
        }
    }
}

#[tokio::test]
async fn a_token_sees_nothing_of_other_streams() {
    let narrow = Token::new(&secret_of("narrow"), [Right::Read]).unwrap().streams(["s", "secrets"]);
    let served = Database::memory().serve_with(|api| api.token(narrow)).await;
    served.fill(1).await;
    served.log.create_stream("secret").await.unwrap();
    served.log.append("secret", [Event::bytes("t", "").with_causation("0")]).await.unwrap();
    assert_eq!(served.log.explain("s", "0").await.unwrap().effects.len(), 1);

    let streams = with_token(&served, "narrow", "GET", "/v1/streams").await.ok();
    assert_eq!(each(&streams["streams"], "stream"), json!(["s"]));
    assert_eq!(
        with_token(&served, "narrow", "GET", &format!("{S}/events/0")).await.ok()["effects"],
        json!([])
    );

    assert!(served.log.stream("secrets").await.unwrap_err().to_string().contains("\"secret\""));
    let missing = with_token(&served, "narrow", "GET", "/v1/streams/secrets").await;
    missing.fails(404, "NotFound", "\"secrets\"");
    assert_eq!(missing.text.matches("secret").count(), 1, "{}", missing.text);
}

#[tokio::test]
async fn a_read_only_server_refuses_every_write() {
    let served = Database::memory().serve_with(Api::read_only).await;
    for (method, path, _) in guarded(&served).await.into_iter().filter(|it| it.0 != "GET") {
        served.send(&method, &path, &[], "").await.fails(403, "Denied", "read-only");
    }
    served.get("/v1/streams").await.ok();
    served.get("/healthz").await.ok();
}

#[tokio::test]
async fn a_page_on_another_site_is_refused() {
    let served = Database::memory().serve().await;
    let proxied = Database::memory().serve_with(Api::behind_proxy).await;
    let own = format!("http://{}", served.address);
    for (headers, plain, behind_proxy) in [
        (&[("origin", "https://evil.example")][..], 403, 403),
        (&[("origin", "null")], 403, 403),
        (&[("sec-fetch-site", "cross-site")], 403, 403),
        (&[("sec-fetch-site", "same-site")], 403, 403),
        (&[("origin", &own)], 200, 403),
        (&[("origin", "https://shop.example"), ("sec-fetch-site", "same-origin")], 200, 200),
        (&[("host", "evil.example"), ("origin", "http://evil.example")], 403, 200),
        (&[("host", "localhost.evil.example")], 403, 200),
        (&[("host", "localhost:1")], 200, 200),
        (&[("host", "[::1]:1")], 200, 200),
    ] {
        assert_eq!(served.send("PUT", S, headers, "").await.status, plain, "{headers:?}");
        assert_eq!(proxied.send("PUT", S, headers, "").await.status, behind_proxy, "{headers:?}");
    }
}

#[tokio::test]
async fn an_open_api_takes_only_a_loopback_address() {
    let error = Api::new(Log::memory()).listen("0.0.0.0:0".parse().unwrap()).unwrap_err();
    assert!(error.kind() == ErrorKind::Invalid && error.to_string().contains("tokens"), "{error}");
}

#[tokio::test]
async fn the_router_works_under_a_prefix() {
    let app = Router::new().nest("/{tenant}/rheo", Api::new(Log::memory()).router());
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(axum::serve(listener, app).into_future());
    for (path, member, name) in [(S, "stream", "s"), (G, "group", "g")] {
        let response = open(address, "PUT", &format!("/shop/rheo{path}"), &[], "").await;
        assert_eq!(Reply::of(response).await.ok()[member], name);
    }
}

#[test]
fn a_wrong_configuration_names_its_place_and_no_secret() {
    let variable = |name: &str| match name {
        "SET" => Some(secret_of("hunter2!")),
        "SHORT" => Some("hunter2".to_owned()),
        _ => None,
    };
    let push = |url: &str| format!("[push.a]\nstream='s'\nurl='{url}'\nsecrets_env=['SET']");
    for (text, words) in [
        ("\u{feff}[tokens.a]\r\ntoken = 'hunter2'", "line 2: unknown field `token`"),
        ("[tokens.a]\ntoken_env='hunter2'\nallow=[]", "[tokens.a]: give the name"),
        ("[tokens.a]\ntoken_env='UNSET'\nallow=[]", "UNSET is not set"),
        ("[tokens.a]\ntoken_env='$hunter2'\nallow=['read']", "without a $"),
        ("[tokens.a]\ntoken_env='SHORT'\nallow=['read']", "openssl rand"),
        ("[tokens.a]\ntoken_env='SET'\nallow=[]", "[tokens.a]: allow is empty"),
        ("[tokens.a]\ntoken_env='SET'\nallow=['read']\nstreams=[]", "streams is empty"),
        (
            "[tokens]\na={token_env='SET',allow=['read']}\nb={token_env='SET',allow=['read']}",
            "same secret",
        ),
        ("[hooks.a]\nstream='s'\nverify='github'\nsecrets_env=[]", "[hooks.a]: there is no secret"),
        (&push("http://127.0.0.1/"), "[push.a]: a Standard Webhooks secret"),
        (&push("http://ann:hunter2@127.0.0.1/"), "user name"),
        (&push("ftp://127.0.0.1/hunter2"), "http://"),
        ("[limits]\nconnections=0", "line 2"),
        ("[tokens]\na='hunter2'", "line 2: tokens.a must be a table"),
        ("[hooks.a]\nsecrets_env='hunter2'", "line 2: hooks.a.secrets_env must be a list"),
        ("[hooks.a]\nverify='hunter2'", "line 2: hooks.a.verify must be one of `github`"),
    ] {
        let message = Config::parse(text, variable).unwrap_err().to_string();
        assert!(message.contains(words) && !message.contains("hunter2"), "{message}");
    }
    let text = "[tokens.a]\ntoken_env='SET'\nallow=['read']\n[hooks.a]\nstream='s'\nverify='stripe'\nsecrets_env=['SET']";
    assert!(!format!("{:?}", Config::parse(text, variable).unwrap()).contains("hunter2"));
}
