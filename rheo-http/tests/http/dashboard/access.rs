//! Signing in, rights, read-only servers and other sites.

use axum::{
    Router,
    extract::Request,
    middleware::{Next, from_fn},
    response::{Html, IntoResponse, Redirect},
    routing::get,
};
use rheo_core::Verdict;
use rheo_http::{Api, CancellationToken, Right, Token};
use serde_json::json;

use super::{DEAD, GROUP, STREAM, browser::Browser, serve, settle};
use crate::harness::{Database, Served, secret_of};

const DISCARD: &str = "/action?stream=s&group=g&do=discard";

/// A group with a dead letter and a lease, and a stream that only `admin` may see.
async fn filled(database: &Database) -> Served {
    let served = database.serve_group(2, json!({ "lease_seconds": 600 })).await;
    served.log.create_stream("secret").await.unwrap();
    settle(&served.log, 1, Verdict::Reject("no".into())).await;
    served.receive(1, 0).await;
    served
}

fn with_tokens(api: Api) -> Api {
    api.token(Token::new(&secret_of("admin"), [Right::Admin]).unwrap())
        .token(Token::new(&secret_of("reader"), [Right::Read]).unwrap().streams(["s"]))
        .token(Token::new(&secret_of("writer"), [Right::Append]).unwrap())
}

/// An application's own login, which sends browsers to another site once their session has `ended`.
async fn behind_login(app: Router, ended: CancellationToken) -> Router {
    let login = format!("http://{}/", serve(Router::new()).await);
    app.layer(from_fn(move |request: Request, next: Next| {
        let refusal = ended.is_cancelled().then(|| Redirect::to(&login));
        async move {
            match refusal {
                Some(refusal) => refusal.into_response(),
                None => next.run(request).await,
            }
        }
    }))
}

async fn sign_in(browser: &Browser, token: &str) {
    browser.fill("token", &secret_of(token)).await;
    browser.follow("main", "Sign in").await;
}

/// How many links and forms on the main screens lead to a change.
async fn offers(browser: &Browser, root: &str) -> u64 {
    let mut offers = 0;
    for path in [STREAM, GROUP, DEAD, "/event?stream=s&id=0"] {
        browser.go(&format!("{root}{path}")).await;
        browser.sees(".bar", "UTC").await;
        offers += browser
            .count("[href^=action], [href^=append], main [method=post], [name=do], [name=pick]")
            .await;
    }
    offers
}

#[tokio::test]
async fn a_browser_is_offered_only_what_its_token_and_the_server_allow() {
    let database = Database::memory();
    let served = filled(&database).await;
    let (read_only, session) = (Api::new(served.log.clone()).read_only(), CancellationToken::new());
    let app = Router::new()
        .nest_service("/rheo", with_tokens(Api::new(served.log.clone())).router())
        .nest_service("/look", behind_login(read_only.router(), session.clone()).await);
    let address = serve(app).await;
    let (browser, root) =
        (Browser::at(address, &format!("/rheo{GROUP}")).await, format!("http://{address}/rheo"));
    for (token, words) in [("admi", "not known"), ("writer", "lacks the right to read")] {
        sign_in(&browser, token).await;
        browser.sees("[role=alert]", words).await;
    }
    sign_in(&browser, "reader").await;
    browser.sees("h1", "Group g").await;
    assert_eq!(browser.eval("document.cookie").await, "");
    assert_eq!(offers(&browser, &root).await, 0);
    for path in [DISCARD, "/stream?stream=secret"] {
        browser.go(&format!("{root}{path}")).await;
        browser.sees("h1", "Not allowed").await;
    }
    browser.go(&format!("{root}/")).await;
    assert_eq!(browser.count("#streams tbody tr").await, 1);

    browser.follow(".bar", "Sign out").await;
    sign_in(&browser, "admin").await;
    browser.sees("#streams", "secret").await;
    assert!(offers(&browser, &root).await > 10);
    assert_eq!(offers(&browser, &format!("http://{address}/look")).await, 0);
    browser.sees(".bar", "Read-only").await;
    browser.go(&format!("http://{address}/look{GROUP}")).await;
    session.cancel();
    browser.sees("#outage", "You are signed out").await;

    // A page of another site, and then one of the same site on another port, which the cookie follows.
    let page = format!(
        r#"<a href="{root}{DEAD}">Link</a><form method=post action="{root}{DISCARD}"><button>Form"#
    );
    let other = serve(Router::new().route("/", get(Html(page)))).await;
    for host in ["localhost", "127.0.0.1"] {
        for (words, title) in [("Link", "Dead letters of g"), ("Form", "Not allowed")] {
            browser.go(&format!("http://{host}:{}/", other.port())).await;
            browser.follow("body", words).await;
            browser.sees("h1", title).await;
        }
    }
    assert_eq!(served.lag().await["dead"], 1);
    browser.finish().await;
}

#[tokio::test]
async fn what_is_not_offered_is_refused() {
    let database = Database::memory();
    let open = filled(&database).await;
    let (guarded, read_only) =
        (database.serve_with(with_tokens).await, database.serve_with(Api::read_only).await);
    let form = format!("token={}", secret_of("reader"));
    let signed_in = guarded.send("POST", "/sign-in?next=//example.org", &[], &form).await;
    assert_eq!((signed_in.status, signed_in.header("location")), (303, Some("overview")));
    let (cookie, attributes) = signed_in.header("set-cookie").unwrap().split_once(';').unwrap();
    assert!(
        !cookie.contains("reader") && attributes.contains("HttpOnly; SameSite=Lax"),
        "{attributes}"
    );
    assert_eq!(guarded.send("GET", "/v1/streams", &[("cookie", cookie)], "").await.status, 401);

    for path in [DISCARD, "/append?stream=s"] {
        for (served, headers, status) in [
            (&guarded, &[][..], 401),
            (&guarded, &[("cookie", cookie)], 403),
            (&read_only, &[], 403),
            (&open, &[("origin", "http://localhost:1")], 403),
            (&open, &[("sec-fetch-site", "cross-site"), ("sec-fetch-dest", "document")], 403),
            (&open, &[("host", "evil.example")], 403),
        ] {
            let reply = served.send("POST", path, headers, "type=t&payload=1").await;
            assert_eq!(reply.status, status, "{path} {headers:?}");
        }
    }
    let framed = [("sec-fetch-site", "cross-site"), ("sec-fetch-dest", "iframe")];
    assert_eq!(open.send("GET", "/", &framed, "").await.status, 403);
    // Asking is not doing.
    let asked = open.get(DISCARD).await;
    assert!(asked.header("content-security-policy").unwrap().starts_with("default-src 'none';"));
    assert_eq!(
        (&open.lag().await["dead"], open.log.stream("s").await.unwrap().events()),
        (&json!(1), 2)
    );
}
