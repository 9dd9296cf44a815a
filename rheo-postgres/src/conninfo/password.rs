//! The password file, `~/.pgpass`.

use std::{fs, path::Path};

/// The password on the first line of `file` that matches. `hosts` are the names of one host.
pub(super) fn look_up(
    file: &Path,
    hosts: &[&str],
    port: u16,
    database: &str,
    user: &str,
) -> Option<String> {
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::mode(&fs::metadata(file).ok()?) & 0o077 != 0 {
        tracing::warn!(?file, "ignoring a password file that others may read; chmod it to 0600");
        return None;
    }
    let port = port.to_string();
    let wanted: [&[&str]; 4] = [hosts, &[&port], &[database], &[user]];
    let text = fs::read(file).ok()?;
    String::from_utf8_lossy(&text).lines().find_map(|line| password_on(line, &wanted))
}

fn password_on(mut line: &str, wanted: &[&[&str]]) -> Option<String> {
    for values in wanted {
        line = line.strip_prefix("*:").or_else(|| {
            let (value, rest) = field(line);
            rest.filter(|_| values.contains(&value.as_str()))
        })?;
    }
    Some(field(line).0)
}

/// The first field with its escapes undone, and what follows its colon if it has one.
fn field(line: &str) -> (String, Option<&str>) {
    let (mut value, mut characters) = (String::new(), line.chars());
    while let Some(character) = characters.next() {
        match character {
            ':' => return (value, Some(characters.as_str())),
            '\\' => value.push(characters.next().unwrap_or('\\')),
            _ => value.push(character),
        }
    }
    (value, None)
}
