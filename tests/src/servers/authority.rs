//! A throwaway certificate authority.

use std::{net::IpAddr, path::PathBuf, process::Command};

use super::{postgres::run, process::Scratch};

/// Issues certificates with the `openssl` program.
#[derive(Debug)]
pub struct Authority(Scratch);

impl Authority {
    /// Makes an authority that nothing trusts yet.
    pub async fn new() -> Self {
        let authority = Self(Scratch::new("authority"));
        authority.request("authority", &[]).await;
        authority
    }

    /// The file with its own certificate.
    pub fn root(&self) -> PathBuf {
        self.0.path().join("authority.crt")
    }

    /// The files with a new certificate for a host or a user, and with its key.
    pub async fn issue(&self, name: &str) -> (PathBuf, PathBuf) {
        let kind = if name.parse::<IpAddr>().is_ok() { "IP" } else { "DNS" };
        let signed = format!(
            "-CA authority.crt -CAkey authority.key -addext basicConstraints=CA:FALSE \
             -addext subjectAltName={kind}:{name}"
        );
        self.request(name, &signed.split(' ').collect::<Vec<_>>()).await;
        let file = |extension| self.0.path().join(format!("{name}.{extension}"));
        (file("crt"), file("key"))
    }

    async fn request(&self, name: &str, more: &[&str]) {
        let request = format!(
            "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN={name} \
             -out {name}.crt -keyout {name}.key"
        );
        let mut openssl = Command::new("openssl");
        openssl.current_dir(self.0.path()).args(request.split(' ')).args(more);
        run(openssl).await.unwrap_or_else(|why| panic!("{why}"));
    }
}
