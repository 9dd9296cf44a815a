//! Takes erased bytes out of the file and its write-ahead log.
//!
//! `secure_delete` is not enough: when SQLite moves rows between pages, it leaves copies in unused
//! space that no later update reaches. Only writing the file anew removes those.

use std::time::Instant;

use rheo_core::ErrorKind;
use rusqlite::Connection;

use crate::{
    connection::File,
    error::{Fault, Outcome, about},
    wal::{self, Checkpoint},
};

/// It must run outside a transaction.
pub(crate) fn scrub(connection: &Connection, file: &File) -> Outcome<()> {
    file.wait_for(Instant::now(), || Ok(connection.execute_batch("VACUUM")?))?;
    let emptied = file.wait_for(Instant::now(), || match wal::empty(connection)? {
        Checkpoint::Done => Ok(()),
        Checkpoint::Elsewhere | Checkpoint::Blocked(_) => Err(Fault::busy()),
    });
    emptied.map_err(|fault| match fault.is_busy() {
        true => {
            let text = "still has the old bytes, which a long read transaction can see; end that \
                        transaction, and erase again";
            about(&file.path, ErrorKind::Conflict, text).into()
        }
        false => fault,
    })
}
