//! What a URL means: the same as to `psql`, which must be of version 16 or later.

use std::{
    env,
    ffi::OsStr,
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    sync::Arc,
    time::Duration,
};

use rheo_postgres::{ErrorKind, Options};
use rheo_tests::{
    proxy::{Mode, Proxy},
    servers::{Authority, Postgres, Scratch, postgres_bin},
    wait::within,
};
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use tokio::process::Command;

use super::{Db, S, events, refused};

/// Says where a session has got to, as whom, and how.
const SESSION: &str = "SELECT concat_ws(' ', current_user, current_database(),
        CASE WHEN inet_server_port() IS NULL THEN 'socket' WHEN ssl THEN 'tls' ELSE 'plain' END,
        CASE WHEN pg_is_in_recovery() THEN 'standby' END, current_setting('test.note', true))
    FROM pg_stat_ssl WHERE pid = pg_backend_pid()";

/// `psql` and Rheo, each in a process of its own with a home directory that the test fills.
struct Clients {
    home: Scratch,
    /// What `$NAME` stands for in a case.
    words: Vec<(&'static str, String)>,
}

impl Clients {
    fn new(words: impl IntoIterator<Item = (&'static str, String)>) -> Self {
        let home = Scratch::new("home");
        let words = words.into_iter().chain([("$HOME", home.path().display().to_string())]);
        Self { words: words.collect(), home }
    }

    fn fill(&self, text: &str) -> String {
        self.words.iter().fold(text.to_owned(), |text, (name, value)| text.replace(name, value))
    }

    fn write(&self, file: &str, text: &str, mode: u32) {
        let path = self.home.path().join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, self.fill(text)).unwrap();
        fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
    }

    /// Each line is `VARIABLE=… URL => OUTCOME`. The outcome is a [`SESSION`] for both clients, or
    /// `no: WORDS` if both are refused, or `not Rheo: WORDS`. Rheo's error must have those words.
    async fn check(&self, cases: &str) {
        let mut faults = Vec::new();
        for line in cases.lines().map(str::trim).filter(|line| !line.is_empty()) {
            let (given, outcome) = line.split_once(" => ").unwrap();
            let (psql, rheo) = self.connect(&self.fill(&format!("HOME=$HOME {given}"))).await;
            let right = match outcome.split_once(": ") {
                Some((who, words)) => {
                    rheo.starts_with("refused")
                        && rheo.contains(words)
                        && (who == "not Rheo" || psql.starts_with("refused"))
                }
                None => psql == outcome && rheo == outcome,
            };
            if !right {
                faults.push(format!("{line}\n  psql: {psql}\n  Rheo: {rheo}"));
            }
        }
        assert!(faults.is_empty(), "\n{}", faults.join("\n"));
    }

    async fn connect(&self, given: &str) -> (String, String) {
        let (variables, url) = given.rsplit_once(' ').unwrap();
        let variables = variables.split(' ').map(|it| it.split_once('=').unwrap());
        let variables: Vec<_> = variables.chain([("URL", url)]).collect();
        let mut psql = Command::new(postgres_bin().unwrap().join("psql"));
        psql.args(["-XAtw", "-c", SESSION, "-d", url]).env_clear().envs(variables.iter().copied());
        let (psql, rheo) =
            tokio::join!(psql.output(), in_new_process("a_process_that_connects", &variables));
        let psql = psql.unwrap();
        let psql = match psql.status.success() {
            true => String::from_utf8(psql.stdout).unwrap(),
            false => format!("refused {}", String::from_utf8_lossy(&psql.stderr)),
        };
        (psql.trim().to_owned(), rheo.split('|').nth(1).unwrap().to_owned())
    }
}

#[tokio::test]
#[ignore = "other tests run it, in a process of its own"]
async fn a_process_that_connects() {
    let outcome = match rheo_postgres::connect(env::var("URL").unwrap()).await {
        Ok(log) => sqlx::query_scalar(SESSION).fetch_one(log.pool()).await.unwrap(),
        Err(error) => format!("refused {error}"),
    };
    assert!(!outcome.contains("s3c"), "a password is shown: {outcome}");
    println!("|{outcome}|");
}

#[tokio::test]
async fn tls_is_as_strict_as_psqls_or_refused_by_name() {
    let (mut server, ours, other) =
        tokio::join!(Postgres::start(), Authority::new(), Authority::new());
    let roles = ["secure", "plain", "holder"].map(|it| format!("CREATE USER {it} SUPERUSER;"));
    server.sql(&roles.concat()).await;
    server.serve_tls(&ours).await;
    let socket = server.serve_socket().await;
    let rules = "local all all trust\nhost all postgres all trust\nhostssl all secure all trust\n\
                 hostnossl all plain all trust\nhostssl all holder all cert";
    server.admit(rules).await;
    let ((certificate, key), port) = (ours.issue("holder").await, server.address().port());
    let paths = [("$CA", ours.root()), ("$OTHER", other.root()), ("$CERT", certificate)];
    let paths = paths.into_iter().chain([("$KEY", key), ("$DIR", socket)]);
    let clients =
        Clients::new(paths.map(|(name, path)| (name, path.display().to_string())).chain([
            ("$IP", server.url()),
            ("$NAME", server.url().replace("127.0.0.1", "localhost")),
            ("$SOCKET", format!("postgres://postgres@:{port}")),
        ]));
    let cases = "
        $IP => postgres postgres tls
        $IP?sslmode=disable => postgres postgres plain
        $IP?sslmode=allow => postgres postgres plain
        $IP?sslmode=allow&user=secure => secure postgres tls
        $IP?user=plain => plain postgres plain
        $IP?user=plain&ssl=true => no: pg_hba.conf
        PGSSLMODE=require $IP?user=plain => no: pg_hba.conf
        PGSSLMODE=requir $IP => no: PGSSLMODE
        $IP?sslmode= => no: sslmode
        $IP?sslmod=verify-full => no: sslmod
        $IP?sslmode=require&sslrootcert=$CA => postgres postgres tls
        $IP?sslmode=require&sslrootcert=$OTHER => no: sslrootcert
        PGSSLROOTCERT=$OTHER $IP?sslmode=require => no: sslrootcert
        $IP?sslmode=require&sslrootcert=$HOME/missing => not Rheo: sslrootcert
        $IP?sslmode=verify-ca&sslrootcert=$CA => postgres postgres tls
        $IP?sslmode=verify-ca => no: sslrootcert
        $IP?sslmode=verify-full&sslrootcert=$CA => no: sslmode
        $NAME?sslmode=verify-full&sslrootcert=$CA => postgres postgres tls
        $NAME?sslmode=verify-full&sslrootcert=$CA&hostaddr=127.0.0.1 => postgres postgres tls
        $NAME?sslmode=verify-full => no: sslrootcert
        SSL_CERT_FILE=$CA $NAME?sslrootcert=system => postgres postgres tls
        $NAME?sslrootcert=system => no: sslrootcert
        SSL_CERT_FILE=$CA $IP?sslrootcert=system => no: sslmode
        SSL_CERT_FILE=$CA $NAME?sslrootcert=system&sslmode=require => no: sslrootcert
        $IP?user=holder&sslcert=$CERT&sslkey=$KEY => holder postgres tls
        $IP?user=holder&sslcert=$CERT&sslkey=$KEY&sslcertmode=disable => no: certificate
        PGSSLCERT=$CERT PGSSLKEY=$KEY $IP?user=holder&sslcertmode=disable => no: sslcertmode
        $SOCKET?host=$DIR&sslmode=verify-full => postgres postgres socket
        $SOCKET?host=$DIR&requirepeer=somebody => no: requirepeer
        $IP?channel_binding=prefer&gssencmode=disable&keepalives=1 => postgres postgres tls
        $IP?channel_binding=require => no: channel_binding
        PGCHANNELBINDING=require $IP => no: channel_binding
        $IP?gssencmode=require => no: gssencmode
        $IP?require_auth=scram-sha-256 => no: require_auth
        $IP?ssl_min_protocol_version=TLSv1.3 => not Rheo: ssl_min_protocol_version
        $IP?sslmode=verify-ca&sslrootcert=$CA&sslcrl=$CA => not Rheo: sslcrl";
    clients.check(cases).await;

    clients.write(".postgresql/root.crt", &fs::read_to_string(other.root()).unwrap(), 0o600);
    clients.check("$IP?sslmode=require => no: sslrootcert").await;
    clients.write(".postgresql/root.crt", &fs::read_to_string(ours.root()).unwrap(), 0o600);
    clients.check("$NAME?sslmode=verify-full => postgres postgres tls").await;
}

#[tokio::test]
async fn passwords_and_settings_are_found_where_psql_finds_them() {
    let mut server = Postgres::start().await;
    server.sql(r"CREATE USER app SUPERUSER PASSWORD 's3c:r+t\?#'").await;
    server.sql("CREATE DATABASE app").await;
    let socket = server.serve_socket().await.display().to_string();
    server.admit("local all all password\nhost all all all password").await;
    let clients = Clients::new([
        ("$PORT", server.address().port().to_string()),
        ("$AT", server.address().to_string()),
        ("$ESCAPED", socket.replace('/', "%2F")),
        ("$DIR", socket),
    ]);
    let lines = "# A comment\r\nbroken\r\n127.0.0.1:$PORT:app:other:no\r\n\
                 127.0.0.1:$PORT:app:app:s3c\\:r+t\\\\?#:more\r\n$DIR:*:*:app:s3c\\:r+t\\\\?#";
    clients.write(".pgpass", lines, 0o600);
    clients.write("open", lines, 0o644);
    clients.write("empty", "", 0o600);
    let service = "[other]\nport=1\n\n[shop]\n# Ours\nhost=127.0.0.1\nport=$PORT\nuser=app\n[last]";
    clients.write(".pg_service.conf", service, 0o600);
    let cases = r"
        postgres://app@$AT => app app plain
        postgres://app@$AT/postgres => no: password
        postgres://app:s3c:r+t\?#@$AT/postgres => app postgres plain
        postgres://app@$AT/postgres?password=s3c:r+t%5C%3F%23 => app postgres plain
        postgres://app:@$AT => app app plain
        PGPASSWORD=s3cwrong postgres://app@$AT => no: password
        postgres://app@$AT?passfile=$HOME/open => no: password
        PGPASSFILE=$HOME/empty postgres://app@$AT => no: password
        postgres://app@$ESCAPED:$PORT/postgres => app postgres socket
        postgres://app@/postgres?host=$DIR&port=$PORT => app postgres socket
        PGHOST=$DIR PGPORT=$PORT PGUSER=app postgres:// => app app socket
        PGHOST=$DIR postgres://app@$AT => app app plain
        postgres://app@:$PORT?hostaddr=127.0.0.1 => app app plain
        PGPORT=1 postgres://?service=shop => app app plain
        PGSERVICE=shop postgres:///postgres?host=$DIR => app postgres socket
        postgres://app@$AT?service=missing => no: service
        PGOPTIONS=-ctest.note=env postgres://app@$AT => app app plain env
        PGOPTIONS=-ctest.note=env postgres://app@$AT?options=-ctest.note%3Da+b => app app plain a+b";
    clients.check(cases).await;
}

#[tokio::test]
async fn a_list_of_hosts_is_searched_as_psql_searches_it_and_again_after_a_failover() {
    let mut primary = Postgres::start().await;
    rheo_postgres::connect(primary.url()).await.unwrap().create_stream(S).await.unwrap();
    let standby = primary.standby().await;
    let (silent, silent_url) = Proxy::for_url(&primary.url()).await;
    silent.set(Mode::Swallow);
    let clients = Clients::new([
        ("$URL", "postgres://postgres@".to_owned()),
        ("$PRIMARY", primary.address().to_string()),
        ("$STANDBY", standby.address().to_string()),
        ("$SILENT", silent_url.split(['@', '/']).nth(3).unwrap().to_owned()),
        ("$WANT", "target_session_attrs".to_owned()),
    ]);
    let cases = "
        $URL$STANDBY,$PRIMARY => postgres postgres plain standby
        $URL$STANDBY,$PRIMARY?$WANT=read-write => postgres postgres plain
        $URL$STANDBY,$PRIMARY?$WANT=primary => postgres postgres plain
        $URL$PRIMARY,$STANDBY?$WANT=read-only => postgres postgres plain standby
        $URL$PRIMARY,$STANDBY?$WANT=prefer-standby => postgres postgres plain standby
        $URL$PRIMARY?$WANT=prefer-standby => postgres postgres plain
        $URL$PRIMARY?$WANT=standby => no: target_session_attrs
        PGTARGETSESSIONATTRS=read-write $URL$STANDBY => no: target_session_attrs
        $URL$PRIMARY?$WANT=writable => no: target_session_attrs
        $URL$SILENT,$PRIMARY?connect_timeout=4 => postgres postgres plain
        $URL?host=$HOME,127.0.0.1&port=1,2,3 => no: port";
    clients.check(cases).await;

    let url = clients.fill("$URL$SILENT,$PRIMARY,$STANDBY?$WANT=read-write");
    let log = Options::new().timeout(Duration::from_secs(6)).connect(url).await.unwrap();
    primary.stop().await;
    standby.promote().await;
    within("an append", log.append(S, events(0..1))).await.unwrap();
    let session: String = sqlx::query_scalar(SESSION).fetch_one(log.pool()).await.unwrap();
    assert_eq!(session, "postgres postgres plain");

    let down = rheo_postgres::connect(clients.fill("$URL$PRIMARY,$STANDBY?$WANT=standby")).await;
    refused(down, ErrorKind::Unavailable, &clients.fill("$STANDBY: it is not a standby"));
}

/// PgBouncer refuses a client that sends any other.
#[tokio::test]
async fn a_connection_starts_with_only_the_settings_that_pgbouncer_takes() {
    let db = Db::shared().await;
    let log = db.log(1).await;
    db.run(
        "CREATE TABLE rheo.seen (name text);
         CREATE FUNCTION rheo.see() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             INSERT INTO rheo.seen SELECT name FROM pg_settings WHERE source = 'client';
             RETURN NULL;
         END $$;
         CREATE TRIGGER see AFTER INSERT ON rheo.log EXECUTE FUNCTION rheo.see()",
    )
    .await;
    log.append(S, events(0..1)).await.unwrap();
    let seen = db.all::<String>("SELECT DISTINCT lower(name) FROM rheo.seen ORDER BY 1").await;
    assert_eq!(seen, ["application_name", "client_encoding", "datestyle", "timezone"]);
    db.finish().await;
}

/// Runs one of this file's ignored tests in a new process, with only these variables, and returns
/// what it printed.
async fn in_new_process(test: &str, variables: &[(&str, impl AsRef<OsStr>)]) -> String {
    let mut child = Command::new(env::current_exe().unwrap());
    child.args(["--exact", &format!("postgres::urls::{test}"), "--ignored", "--nocapture"]);
    child.env_clear().envs(variables.iter().map(|(name, value)| (name, value)));
    let output = child.kill_on_drop(true).output().await.unwrap();
    let printed = String::from_utf8(output.stdout).unwrap();
    let complaints = String::from_utf8_lossy(&output.stderr);
    assert!(printed.contains("1 passed"), "{printed}{complaints}");
    printed
}

#[tokio::test]
async fn two_tls_providers_cause_no_panic_and_the_applications_choice_stands() {
    let (mut server, authority) = (Postgres::start().await, Authority::new().await);
    server.serve_tls(&authority).await;
    let url = format!("{}?sslrootcert={}", server.url(), authority.root().display());
    for test in ["a_process_that_chooses_no_provider", "a_process_that_chooses_its_provider"] {
        in_new_process(test, &[("URL", &url)]).await;
    }
}

#[tokio::test]
#[ignore = "another test runs it, in a process of its own"]
async fn a_process_that_chooses_no_provider() {
    let log = rheo_postgres::connect(env::var("URL").unwrap() + "&sslmode=verify-ca").await;
    let query = sqlx::query_scalar("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()");
    let encrypted: bool = query.fetch_one(log.unwrap().pool()).await.unwrap();
    assert!(encrypted);
}

#[tokio::test]
#[ignore = "another test runs it, in a process of its own"]
async fn a_process_that_chooses_its_provider() {
    let url = env::var("URL").unwrap();
    let by_name = url.replace("127.0.0.1", "localhost");
    rheo_postgres::connect(by_name + "&sslmode=verify-full").await.unwrap();
    aws_lc_rs::default_provider().install_default().expect("the choice was taken away");
    let chosen = CryptoProvider::get_default().unwrap();
    rheo_postgres::connect(url + "&sslmode=verify-ca").await.unwrap();
    assert!(Arc::ptr_eq(chosen, CryptoProvider::get_default().unwrap()));
}
