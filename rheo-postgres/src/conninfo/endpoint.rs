//! One host's settings in the open. The driver keeps its own to itself.

use sqlx::postgres::PgConnectOptions;

use super::{ConnInfo, tls::Roots};
use crate::source::{Authorities, Endpoint};

impl ConnInfo {
    /// Has each connection ask for this setting as it starts.
    pub(crate) fn with_setting(self, name: &str, value: &str) -> Self {
        Self { common: self.common.options([(name, value)]), ..self }
    }

    /// The host at this place in the list, which the driver has reached with `reached`.
    pub(crate) fn endpoint(&self, host: usize, reached: &PgConnectOptions) -> Endpoint {
        let host = &self.hosts[host];
        Endpoint {
            host: host.name.clone(),
            is_socket: host.is_socket(),
            address: host.address,
            port: host.port,
            user: self.user.clone(),
            password: self.password(host),
            database: self.database.clone(),
            options: reached.get_options().map(str::to_owned),
            application_name: reached.get_application_name().unwrap_or("rheo").to_owned(),
            tls: reached.get_ssl_mode(),
            authorities: self.tls.roots.as_ref().map(|roots| match roots {
                Roots::File(file) => Authorities::File(file.clone()),
                Roots::System(pem) => Authorities::Pem(pem.clone()),
            }),
            identity: self.tls.identity.clone(),
        }
    }
}
