//! The FILTER flags, which every command that picks events shares.

use rheo_core::{Comparison, Filter, Result, Timestamp, parse};

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Filter")]
pub(crate) struct FilterArgs {
    /// Only events with exactly this key. Repeat the flag to match any of several keys
    #[arg(long, value_name = "KEY", allow_negative_numbers = true)]
    key: Vec<String>,

    /// Only keys that match this pattern: `*` is one part between dots, and a final `>` is the
    /// rest, as in 'fx.*.spot' or 'fx.>'
    #[arg(long, value_name = "PATTERN")]
    key_like: Option<String>,

    /// Only events of exactly this type. Repeat the flag to match any of several types
    #[arg(long = "type", value_name = "TYPE")]
    event_type: Vec<String>,

    /// Only types that match this pattern, as with --key-like
    #[arg(long, value_name = "PATTERN")]
    type_like: Option<String>,

    /// Only events with this id
    #[arg(long, value_name = "ID", allow_negative_numbers = true)]
    id: Option<String>,

    /// Only events with this correlation
    #[arg(long, value_name = "CORRELATION")]
    correlation: Option<String>,

    /// Only events at or after this time
    #[arg(long, value_name = "TIME", value_parser = parse::time, allow_negative_numbers = true)]
    from: Option<Timestamp>,

    /// Only events before this time
    #[arg(long, value_name = "TIME", value_parser = parse::time, allow_negative_numbers = true)]
    to: Option<Timestamp>,

    /// Only events whose payload passes this comparison, as in 'quote.rate>=2.5'. OP is one of
    /// = != < <= > >=. Repeat the flag to require several
    #[arg(long = "where", value_name = "PATH OP VALUE")]
    comparisons: Vec<Comparison>,
}

impl FilterArgs {
    /// The time of `--from`.
    pub(crate) fn earliest(&self) -> Option<Timestamp> {
        self.from
    }

    pub(crate) fn to_filter(&self) -> Result<Filter> {
        let given = self.clone();
        let single = [
            ("key_like", given.key_like),
            ("type_like", given.type_like),
            ("id", given.id),
            ("correlation", given.correlation),
            ("from", given.from.map(|time| time.to_string())),
            ("to", given.to.map(|time| time.to_string())),
        ];
        let single = single.into_iter().filter_map(|(name, value)| Some((name, value?)));
        let comparisons = given.comparisons.iter().map(|test| ("where", test.to_string()));
        let keys = given.key.into_iter().map(|key| ("key", key));
        let types = given.event_type.into_iter().map(|event_type| ("type", event_type));
        parse::filter(keys.chain(types).chain(single).chain(comparisons))
    }
}
