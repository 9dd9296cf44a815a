//! Runs a command with the shared servers up and their URLs in its environment. `tests/run` is
//! the way to call it.

#![allow(clippy::print_stderr, reason = "this is a program, and those are its messages")]

use std::{any::Any, env, process::ExitCode};

use futures::future::OptionFuture;
use rheo_tests::servers::{
    Authority, Mongo, PgBouncer, Postgres, Redis, RedisSentinel, mongo_bin, postgres_bin,
    redis_bin,
    shared::{MONGO_STANDALONE_URL, MONGO_URL, POSTGRES_URL, REDIS_URL, given},
};
use tokio::process::Command;

const USAGE: &str = "usage: with-servers [postgres|postgres-tls|postgres-wal|pgbouncer]
                    [mongo|mongo-tls] [redis|redis-tls|redis-sentinel] -- COMMAND [ARGUMENT...]
       with-servers --installed postgres|mongo|redis";

/// The first that knows `sslrootcert=system` and `require_auth`.
const OLDEST_PSQL: u32 = 16;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    let outcome = match arguments[..] {
        ["--installed", "postgres"] => check_postgres().await.map(|()| ExitCode::SUCCESS),
        ["--installed", "mongo"] => mongo_bin().map(|_| ExitCode::SUCCESS),
        ["--installed", "redis"] => redis_bin().map(|_| ExitCode::SUCCESS),
        _ => match arguments.iter().position(|&word| word == "--") {
            Some(split) => run(&arguments[..split], &arguments[split + 1..]).await,
            None => Err(USAGE.to_owned()),
        },
    };
    outcome.unwrap_or_else(|why| {
        eprintln!("{why}");
        ExitCode::FAILURE
    })
}

/// A version that is named on purpose is taken as it is.
async fn check_postgres() -> Result<(), String> {
    let psql = postgres_bin()?.join("psql");
    let printed = Command::new(&psql).arg("--version").output().await;
    let printed = printed.map_err(|error| format!("cannot run {}: {error}", psql.display()))?;
    let printed = String::from_utf8_lossy(&printed.stdout);
    let major = printed.split(|it: char| !it.is_ascii_digit()).find_map(|it| it.parse().ok());
    if major >= Some(OLDEST_PSQL) || given("RHEO_TEST_POSTGRES_BIN").is_some() {
        return Ok(());
    }
    Err(format!(
        "{} is older than version {OLDEST_PSQL}, which the tests of URLs compare with. Set \
         RHEO_TEST_POSTGRES_BIN to the directory of a later Postgres, or install micromamba or \
         conda and let tests/run fetch one",
        psql.display()
    ))
}

async fn run(servers: &[&str], command: &[&str]) -> Result<ExitCode, String> {
    let (program, arguments) = command.split_first().ok_or(USAGE)?;
    let needs = |server, variable| servers.contains(&server) && given(variable).is_none();
    let setup = ["postgres", "postgres-tls", "postgres-wal", "pgbouncer"]
        .into_iter()
        .find(|&it| needs(it, POSTGRES_URL));
    let redis =
        ["redis", "redis-tls", "redis-sentinel"].into_iter().find(|&it| needs(it, REDIS_URL));
    let (postgres, set, tls, standalone, redis) = tokio::join!(
        OptionFuture::from(setup.map(PostgresSetup::start)),
        OptionFuture::from(needs("mongo", MONGO_URL).then(|| Mongo::replica_set(1))),
        OptionFuture::from(needs("mongo-tls", MONGO_URL).then(mongo_with_tls)),
        OptionFuture::from(needs("mongo", MONGO_STANDALONE_URL).then(Mongo::standalone)),
        OptionFuture::from(redis.map(start_redis)),
    );
    let status = Command::new(program)
        .args(arguments)
        .envs(postgres.as_ref().map(|setup| (POSTGRES_URL, &setup.url)))
        .envs(set.as_ref().map(|server| (MONGO_URL, server.url("rheo"))))
        .envs(tls.as_ref().map(|(url, ..)| (MONGO_URL, url)))
        .envs(standalone.as_ref().map(|server| (MONGO_STANDALONE_URL, server.url("rheo"))))
        .envs(redis.as_ref().map(|(url, _)| (REDIS_URL, url)))
        .status()
        .await
        .map_err(|error| format!("cannot run {program}: {error}"))?;
    let code = status.code().and_then(|code| u8::try_from(code).ok());
    Ok(code.map_or(ExitCode::FAILURE, ExitCode::from))
}

/// The URL, which insists on TLS and checks the server's certificate, and what serves it.
async fn mongo_with_tls() -> (String, Mongo, Authority) {
    let authority = Authority::new().await;
    let server = Mongo::with_tls(&authority).await;
    let url = format!("{}&tls=true&tlsCAFile={}", server.url("rheo"), authority.root().display());
    (url, server, authority)
}

/// The URL of the set-up that has this name, and what serves it.
async fn start_redis(name: &str) -> (String, Box<dyn Any>) {
    match name {
        "redis-tls" => {
            let authority = Authority::new().await;
            let (server, url) = Redis::with_tls(&authority).await;
            (url, Box::new((server, authority)))
        }
        "redis-sentinel" => {
            let servers = RedisSentinel::start().await;
            (servers.url(), Box::new(servers))
        }
        _ => {
            let server = Redis::start().await;
            (server.url(), Box::new(server))
        }
    }
}

/// Postgres, with whatever stands between it and the tests.
struct PostgresSetup {
    url: String,
    _parts: (Option<PgBouncer>, Option<Authority>, Postgres),
}

impl PostgresSetup {
    async fn start(name: &str) -> Self {
        let logical = (name == "postgres-wal").then_some(("wal_level", "logical"));
        let mut server = Postgres::start_with(logical.as_slice()).await;
        let authority = OptionFuture::from((name == "postgres-tls").then(Authority::new)).await;
        if let Some(authority) = &authority {
            server.serve_tls(authority).await;
            server.admit("hostssl all all all trust").await;
        }
        let pooler = (name == "pgbouncer").then(|| PgBouncer::start(&server));
        let pooler = OptionFuture::from(pooler).await;
        let url = match (&pooler, &authority) {
            (Some(pooler), _) => pooler.url(),
            (_, Some(authority)) => format!(
                "postgres://postgres@localhost:{}/postgres?sslmode=verify-full&sslrootcert={}",
                server.address().port(),
                authority.root().display()
            ),
            _ => server.url(),
        };
        Self { url, _parts: (pooler, authority, server) }
    }
}
