//! The commands that several modules send.

use mongodb::bson::{RawArrayBuf, RawDocumentBuf, rawdoc};

use crate::document;

/// Bytes of documents in one command, unless one alone is larger. A command holds 16 MiB.
const COMMAND_BYTES: usize = 8 << 20;
/// Documents in one command. The server takes 100,000, but these must go within one timeout.
const COMMAND_DOCUMENTS: usize = 5000;

/// A `find` for up to `limit` documents, all in one reply if they fit.
pub(crate) fn find(collection: &str, filter: RawDocumentBuf, limit: usize) -> RawDocumentBuf {
    let limit = limit.clamp(1, i32::MAX as usize - 1) as i32;
    // With no room to spare in the batch, the server would keep the cursor open.
    rawdoc! { "find": collection, "filter": filter, "limit": limit, "batchSize": limit + 1 }
}

/// An `aggregate` whose documents all come in one reply if they fit.
pub(crate) fn aggregate(
    collection: &str,
    stages: impl IntoIterator<Item = RawDocumentBuf>,
) -> RawDocumentBuf {
    let pipeline = document::array(stages);
    rawdoc! {
        "aggregate": collection,
        "pipeline": pipeline,
        "cursor": { "batchSize": i32::MAX },
        // For a sort whose index is missing. Before MongoDB 6.0 it is off by default.
        "allowDiskUse": true,
    }
}

/// The `insert` commands that hold `documents`, in order.
pub(crate) fn inserts(
    collection: &str,
    documents: impl Iterator<Item = RawDocumentBuf>,
) -> impl Iterator<Item = RawDocumentBuf> {
    chunks(documents).map(move |documents| rawdoc! { "insert": collection, "documents": documents })
}

/// Cuts `documents` into arrays that each fit a command.
pub(crate) fn chunks(
    documents: impl Iterator<Item = RawDocumentBuf>,
) -> impl Iterator<Item = RawArrayBuf> {
    let mut documents = documents.peekable();
    std::iter::from_fn(move || {
        let first = documents.next()?;
        let mut bytes = first.as_bytes().len();
        let fitting = std::iter::from_fn(|| {
            documents.next_if(|next| {
                bytes += next.as_bytes().len();
                bytes <= COMMAND_BYTES
            })
        });
        let documents = std::iter::once(first).chain(fitting).take(COMMAND_DOCUMENTS);
        Some(document::array(documents))
    })
}

/// A `find` or an `aggregate` without its hint, which may then have to sort.
pub(crate) fn unhinted(command: &RawDocumentBuf) -> RawDocumentBuf {
    let mut plain = RawDocumentBuf::new();
    for (name, value) in command.iter().flatten() {
        if !["hint", "allowDiskUse"].contains(&name) {
            plain.append_ref(name, value);
        }
    }
    plain.append("allowDiskUse", true);
    plain
}
