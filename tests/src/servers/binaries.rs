//! Finding the servers' programs.

use std::{env, fs, path::PathBuf};

/// The directory that holds `postgres`, `initdb` and the client programs, or what to install.
///
/// It is `RHEO_TEST_POSTGRES_BIN`, else found on `PATH`, else the newest in Debian's layout.
pub fn postgres_bin() -> Result<PathBuf, String> {
    let debian = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let mut debian: Vec<_> = debian.map(|version| version.path().join("bin")).collect();
    debian.sort_by(|a, b| b.cmp(a));
    find(
        "RHEO_TEST_POSTGRES_BIN",
        "initdb",
        debian,
        "Postgres 16 or later (`apt-get install postgresql`, `brew install postgresql`)",
    )
}

/// The directory that holds `mongod` and `mongos`, or what to install.
///
/// It is `RHEO_TEST_MONGO_BIN`, else found on `PATH`.
pub fn mongo_bin() -> Result<PathBuf, String> {
    find("RHEO_TEST_MONGO_BIN", "mongod", Vec::new(), "MongoDB Community Server")
}

/// The directory that holds `redis-server` and `redis-cli`, or what to install.
///
/// It is `RHEO_TEST_REDIS_BIN`, else found on `PATH`. Valkey has programs of those names too.
pub fn redis_bin() -> Result<PathBuf, String> {
    find("RHEO_TEST_REDIS_BIN", "redis-server", Vec::new(), "Redis 7.0 or later")
}

/// The directory that holds `pgbouncer`, or what to install.
///
/// It is `RHEO_TEST_PGBOUNCER_BIN`, else found on `PATH`, else where Debian puts it.
pub fn pgbouncer_bin() -> Result<PathBuf, String> {
    let found = find("RHEO_TEST_PGBOUNCER_BIN", "pgbouncer", vec!["/usr/sbin".into()], "");
    found.map_err(|_| {
        "`pgbouncer` is not installed. Install version 1.21 or later, or set \
         RHEO_TEST_PGBOUNCER_BIN to the directory that has it"
            .to_owned()
    })
}

fn find(
    variable: &str,
    program: &str,
    usual: Vec<PathBuf>,
    package: &str,
) -> Result<PathBuf, String> {
    // A link on PATH leads to the real directory, which has the other programs too.
    let home = |dir: PathBuf| Some(dir.join(program).canonicalize().ok()?.parent()?.to_owned());
    if let Some(dir) = env::var_os(variable).filter(|dir| !dir.is_empty()) {
        return home(PathBuf::from(&dir))
            .ok_or_else(|| format!("{variable} is {dir:?}, which has no `{program}`"));
    }
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path).chain(usual).find_map(home).ok_or_else(|| {
        format!(
            "`{program}` is not installed. Install {package}, or set {variable} to the directory \
             that has it, or install micromamba or conda and let tests/run fetch it"
        )
    })
}
