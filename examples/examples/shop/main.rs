//! A small shop on a bad night, and the dashboard over it.
//!
//! ```sh
//! cargo run --example shop --features dashboard
//! ```
//!
//! Open the address that it prints. Find out why one customer is not being billed, and send again the
//! emails that failed. Those that met a busy mail server go through, and those that lack a translation
//! fail again.

mod business;

use anyhow::Result;
use rheo_examples::{Database, shutdown};
use rheo_http::Api;

#[tokio::main]
async fn main() -> Result<()> {
    let (database, stop) = (Database::from_args()?, shutdown()?);
    let log = database.open().await?;
    business::set_up(&log).await?;

    let listen = |port| Api::new(log.clone()).listen(([127, 0, 0, 1], port).into());
    let server = listen(8080).or_else(|_| listen(0))?;
    println!("The dashboard is at http://{}/. Ctrl-C ends it.", server.address());
    tokio::select! {
        () = stop => {}
        () = server.run() => {}
        ended = business::run(&log) => ended?,
    }
    Ok(log.close().await?)
}
