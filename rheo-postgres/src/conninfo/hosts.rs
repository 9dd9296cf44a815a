//! The list of hosts.

use std::{fmt, net::IpAddr, path::Path};

use rheo_core::Result;

use super::parameters::{Parameters, invalid};

const DEFAULT_PORT: u16 = 5432;

/// Where the usual builds of Postgres put their socket.
const SOCKET_DIRECTORIES: [&str; 4] =
    ["/var/run/postgresql", "/run/postgresql", "/private/tmp", "/tmp"];

/// One server to try.
pub(super) struct Host {
    /// A name, an address, or the directory of a Unix socket.
    pub(super) name: String,
    /// Where to connect, if `name` is only for the certificate and the password file.
    pub(super) address: Option<IpAddr>,
    pub(super) port: u16,
}

impl Host {
    /// Never empty.
    pub(super) fn list(parameters: &Parameters) -> Result<Vec<Self>> {
        let [names, addresses, ports] = ["host", "hostaddr", "port"].map(|it| parameters.list(it));
        let count = names.len().max(addresses.len()).max(1);
        if ![0, count].contains(&names.len()) || ![0, count].contains(&addresses.len()) {
            return Err(invalid("hostaddr", "must have one address for each host"));
        } else if ![0, 1, count].contains(&ports.len()) {
            return Err(invalid("port", "must have one port, or one for each host"));
        }
        let host = |index| {
            let [name, address, port] =
                [names.get(index), addresses.get(index), ports.get(index).or(ports.first())]
                    .map(|item| item.copied().filter(|item| !item.is_empty()));
            let port = port.map_or(Some(DEFAULT_PORT), |it| it.parse().ok().filter(|&it| it > 0));
            let port = port.ok_or_else(|| invalid("port", "must be a number from 1 to 65535"))?;
            let name = name.or(address).unwrap_or_else(|| default_name(port)).to_owned();
            let address = address.map(str::parse).transpose();
            let address = address.map_err(|_| invalid("hostaddr", "must be an IP address"))?;
            Ok(Self { name, address, port })
        };
        (0..count).map(host).collect()
    }

    pub(super) fn is_socket(&self) -> bool {
        self.address.is_none() && self.name.starts_with('/')
    }

    /// What the password file may call it.
    pub(super) fn names(&self) -> Vec<&str> {
        let is_default = SOCKET_DIRECTORIES.contains(&self.name.as_str());
        [self.name.as_str()].into_iter().chain(is_default.then_some("localhost")).collect()
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.name, self.port)
    }
}

fn default_name(port: u16) -> &'static str {
    let has_socket = |directory: &_| Path::new(&format!("{directory}/.s.PGSQL.{port}")).exists();
    SOCKET_DIRECTORIES.into_iter().find(has_socket).unwrap_or("localhost")
}
