//! Lets the simulation see which pages a stored ledger needs.

use super::{Loaded, decode_page};
use crate::{Result, ledger::Ledger, store::PageKey};

/// The root that a stored ledger names, if it has pages in use.
#[doc(hidden)]
pub fn root_page(ledger: &[u8]) -> Result<Option<PageKey>> {
    Ok(Ledger::decode(ledger)?.paging.paged.map(|paged| paged.root))
}

/// The pages that a stored root lists.
#[doc(hidden)]
pub fn listed_pages(root: &[u8]) -> Result<Vec<PageKey>> {
    Ok(match decode_page(root)? {
        Loaded::Root(entries) => entries.iter().map(|entry| entry.key).collect(),
        Loaded::Page(_) => Vec::new(),
    })
}
