//! The launchers and the proxy do what other tests rely on.

use rheo_tests::servers::url;

#[test]
fn a_url_keeps_everything_but_the_edited_part() {
    let set = "mongodb://u:p@a:1,b:2/old?replicaSet=r";
    assert_eq!(url::with_database(set, "new"), "mongodb://u:p@a:1,b:2/new?replicaSet=r");
    assert_eq!(url::with_hosts(set, "c:3"), "mongodb://u:p@c:3/old?replicaSet=r");
    assert_eq!(url::with_database("mongodb://a", "new"), "mongodb://a/new");
    assert_eq!(url::with_parameter("postgres://a/b", "c", "d"), "postgres://a/b?c=d");
}

mod proxy {
    use std::time::Duration;

    use rheo_tests::{
        proxy::{Mode, Proxy},
        wait::{until, within},
    };
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        net::{TcpListener, TcpStream},
        time::Instant,
    };

    /// A proxy, and the client's and the server's ends of one connection through it.
    async fn connected() -> (Proxy, TcpStream, TcpStream) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let proxy = Proxy::start(listener.local_addr().unwrap()).await;
        let client = TcpStream::connect(proxy.address()).await.unwrap();
        (proxy, client, listener.accept().await.unwrap().0)
    }

    #[tokio::test]
    async fn delays_and_cuts() {
        let (proxy, mut client, mut server) = connected().await;
        let (delay, start) = (Duration::from_millis(50), Instant::now());
        proxy.set(Mode::Delay(delay));
        client.write_u8(1).await.unwrap();
        assert_eq!(server.read_u8().await.unwrap(), 1);
        assert!(start.elapsed() >= delay);

        proxy.cut();
        within("the client's end to close", client.read_u8()).await.unwrap_err();
        within("the server's end to close", server.read_u8()).await.unwrap_err();
    }

    #[tokio::test]
    async fn a_connection_that_lost_a_reply_stays_silent() {
        let (proxy, mut client, mut server) = connected().await;
        proxy.set(Mode::SwallowReplies);
        client.write_u8(1).await.unwrap();
        assert_eq!(server.read_u8().await.unwrap(), 1);
        server.write_u8(2).await.unwrap();
        until("the reply to be lost", async || proxy.swallowed() == 1).await;

        proxy.set(Mode::Pass);
        server.write_u8(3).await.unwrap();
        until("the next one to be lost", async || proxy.swallowed() == 2).await;
    }
}

mod postgres {
    use rheo_tests::servers::Postgres;

    #[tokio::test]
    async fn a_commit_survives_a_restart_a_kill_and_a_failover() {
        let mut primary = Postgres::start_with(&[("work_mem", "5MB")]).await;
        assert_eq!(primary.sql("SHOW work_mem").await, "5MB");
        primary.sql("CREATE TABLE t AS SELECT 1 AS n").await;
        primary.restart().await;
        primary.kill().await;
        primary.restart().await;

        let standby = primary.synchronous_standby().await;
        primary.sql("INSERT INTO t VALUES (2)").await;
        primary.kill().await;
        standby.promote().await;
        standby.sql("INSERT INTO t VALUES (4)").await;
        assert_eq!(standby.sql("SELECT sum(n) FROM t").await, "7");

        let (address, files) = (standby.address(), standby.data_dir());
        drop(standby);
        assert!(std::net::TcpListener::bind(address).is_ok() && !files.exists());
    }
}

mod mongo {
    use mongodb::bson::{Document, doc};
    use rheo_tests::servers::Mongo;

    #[tokio::test]
    async fn a_write_survives_a_step_down_and_a_kill() {
        let mut set = Mongo::replica_set(3).await;
        let things = set.client().await.database("d").collection::<Document>("things");
        things.insert_one(doc! { "n": 1 }).await.unwrap();

        let first = set.primary().await;
        let second = set.step_down().await;
        assert_ne!(first, second);
        set.kill(second).await;
        assert_ne!(set.primary().await, second);
        set.restart(second).await;
        assert_eq!(things.count_documents(doc! {}).await.unwrap(), 1);
    }
}
