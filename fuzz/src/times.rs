//! Times and durations.
//!
//! The first line of an input is read as each of those, and the rest is a `--time-format`.

use std::time::Duration;

use jiff::{Timestamp, tz::Offset};
use rheo_core::{
    Start,
    parse::{self, TimeReader},
};

use crate::output::text;

pub(crate) fn examples() -> Vec<Vec<u8>> {
    let examples = [
        "2008-09-15T15:04:00.000123+02:00",
        "2008-09-15T04-15:04:00.2",
        "2008-09-15 13:04:00 UTC",
        "2008/9/15 1:04 PM",
        "Mon, 15 Sep 2008 13:04:00 GMT",
        "September 15, 2008",
        "@1221483840.5",
        "1.22148384e12\nunix-ms",
        "20080915130400",
        "03/04/2026 13:04 +0200\n%d/%m/%Y %H:%M %z",
        "1221483840\n%s",
        "7d 1h30m 1.5s",
    ];
    examples.map(Vec::from).into()
}

pub(crate) fn check(bytes: &[u8]) {
    let Some((text, format)) = crate::two_texts(bytes) else { return };
    let time = parse::time(text).ok();
    assert_eq!(parse::time(&format!(" {text}\r\n")).ok(), time, "blanks changed it");
    if let Ok(exact) = text.parse::<Timestamp>() {
        assert_eq!(time, Some(exact), "jiff reads it otherwise");
    }
    if let Some(time) = time {
        assert_eq!(parse::start(text).unwrap(), Start::Time(time));
        check_spellings(time);
    }
    if let Ok(time) = format.parse::<TimeReader>().and_then(|mut reader| reader.read(text)) {
        check_spellings(time);
    }

    // jiff's spans end at 20,000 years.
    if let Ok(duration) = parse::duration(text)
        && duration < Duration::from_hours(24 * 365 * 19_000)
    {
        let exact = format!("{}s {}ns", duration.as_secs(), duration.subsec_nanos());
        assert_eq!(parse::duration(&exact).unwrap(), duration);
        let shown = parse::duration(&text::duration(duration)).unwrap();
        assert!(shown <= duration && duration - shown <= duration / 24 + Duration::from_millis(1));
    }
}

/// Every way to write `time` must be read as `time`.
fn check_spellings(time: Timestamp) {
    let mut spellings = vec![time.to_string()];
    if (1971..2286).contains(&Offset::UTC.to_datetime(time).year()) {
        let (seconds, nanoseconds) = (time.as_second(), time.subsec_nanosecond());
        spellings.extend([
            time.display_with_offset(Offset::constant(-7)).to_string(),
            time.strftime("%Y-%m-%d %H:%M:%S%.f").to_string(),
            time.strftime("%d %b %Y %H:%M:%S%.f UTC").to_string(),
            format!("{seconds}.{nanoseconds:09}"),
            format!("{}.{:06}", time.as_millisecond(), nanoseconds % 1_000_000),
            time.as_nanosecond().to_string(),
        ]);
    }
    for spelling in spellings {
        assert_eq!(parse::time(&spelling).ok(), Some(time), "{spelling}");
    }
}
