//! Refuses a server that could lose events. Each new connection is checked, so that a replica which
//! takes over is held to the same settings.

use redis::cmd;
use rheo_core::{Error, ErrorKind, Result};

use crate::{node::Node, reply::Reply};

/// The first whose scripts can say that they may run when memory is full.
const OLDEST: u32 = 7;

/// What syncs every write before its reply is sent, or anybody reads it.
const SETTINGS: [(&str, &str); 3] =
    [("appendonly", "yes"), ("appendfsync", "always"), ("no-appendfsync-on-rewrite", "no")];

const ACCEPT: &str = "accept that a crash can lose events, with \
                      `rheo_accept_weak_durability=true` in the URL";

/// Redis loads only its append-only file once `appendonly` is on, so that file must be written first.
const TURN_ON: &str = "wait until `INFO persistence` shows `aof_rewrite_in_progress:0`, \
                       `aof_rewrite_scheduled:0` and `aof_last_bgrewrite_status:ok`, and then run \
                       `CONFIG REWRITE`. Do not turn `appendonly` on by editing redis.conf and \
                       restarting, because Redis would lose all its data";

/// What a server must be like.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Requirement {
    /// Any will do, since it is only read from and runs no script.
    None,
    /// It is a primary, and keeps Rheo's keys for as long as it runs.
    NoEviction,
    /// It also keeps them through a crash.
    Durable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Alone,
    InCluster,
}

pub(crate) async fn check(node: &Node, requirement: Requirement) -> Result<Role> {
    let info = node.ask(&cmd("INFO")).await?.text()?;
    let field = |name: &str| info.lines().find_map(|it| it.strip_prefix(name)?.strip_prefix(':'));
    let role = if field("cluster_enabled") == Some("1") { Role::InCluster } else { Role::Alone };

    if field("redis_mode").or(field("server_mode")) == Some("sentinel") {
        let why = "is a sentinel; add the primary's name to the URL, as `?rheo_sentinel=NAME`";
        return Err(refusal(node, ErrorKind::Invalid, why));
    } else if requirement == Requirement::None {
        return Ok(role);
    }
    // A Cluster's replica redirects every command, so it does no harm.
    if role == Role::Alone && field("role") == Some("slave") {
        return Err(refusal(node, ErrorKind::Unavailable, "is a replica; Rheo needs the primary"));
    }
    let version = field("redis_version").unwrap_or_default();
    let major = version.split('.').next().and_then(|major| major.parse::<u32>().ok());
    if major.is_some_and(|major| major < OLDEST) {
        let why = format!("is version {version}; Rheo needs {OLDEST}.0 or later");
        return Err(refusal(node, ErrorKind::Unsupported, &why));
    }
    // The other policies evict only keys that expire, and none of Rheo's do.
    if let Some(policy) = field("maxmemory_policy").filter(|it| it.starts_with("allkeys")) {
        let why = format!(
            "has `maxmemory-policy {policy}`, under which it can evict events; set it to \
             `noeviction` or to a `volatile-` policy"
        );
        return Err(refusal(node, ErrorKind::Unsupported, &why));
    }
    if requirement == Requirement::Durable {
        check_settings(node).await?;
    }
    Ok(role)
}

/// Writes are not durable during the rewrite that follows `CONFIG SET appendonly yes`, but that cannot
/// be checked here. `INFO` shows the same as in an ordinary rewrite, even `aof_base_size:0`, and
/// `WAITAOF`, which Redis 7.0 lacks, tells the two apart only after a write.
async fn check_settings(node: &Node) -> Result<()> {
    let mut get = cmd("CONFIG");
    get.arg("GET").arg(Vec::from(SETTINGS.map(|(name, _)| name)));
    let shown: Vec<String> = match node.ask(&get).await {
        Ok(reply) => reply.list()?.into_iter().map(Reply::text).collect::<Result<_>>()?,
        Err(error) if error.is_transient() => return Err(error),
        Err(_) => Vec::new(),
    };
    let (mut wrong, mut changes) = (Vec::new(), Vec::<&str>::new());
    for (name, wanted) in SETTINGS {
        match shown.chunks_exact(2).find(|pair| pair[0] == name) {
            Some(pair) if pair[1] == wanted => {}
            Some(pair) => {
                wrong.push(format!("`{name} {}`", pair[1]));
                changes.extend([name, wanted]);
            }
            None => {
                let why = format!(
                    "does not show its settings `appendonly` and `appendfsync`, so Rheo cannot \
                     tell that it is durable; let this user run CONFIG GET, or {ACCEPT}"
                );
                return Err(refusal(node, ErrorKind::Unsupported, &why));
            }
        }
    }
    if wrong.is_empty() {
        return Ok(());
    }
    let next = if changes.contains(&"appendonly") { TURN_ON } else { "and then `CONFIG REWRITE`" };
    let why = format!(
        "has {}, so a crash can lose writes. Run `CONFIG SET {}`, {next}. Or {ACCEPT}",
        wrong.join(" and "),
        changes.join(" ")
    );
    Err(refusal(node, ErrorKind::Unsupported, &why))
}

fn refusal(node: &Node, kind: ErrorKind, why: &str) -> Error {
    Error::new(kind, format!("Redis at {} {why}", node.address))
}
