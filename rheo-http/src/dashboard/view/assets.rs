//! The files that are compiled in.

use std::sync::LazyLock;

use axum::{
    http::header,
    response::{IntoResponse, Response},
};
use sha2::{Digest, Sha256};

pub(crate) struct Asset {
    pub(crate) name: &'static str,
    media_type: &'static str,
    text: &'static str,
}

macro_rules! asset {
    ($name:literal, $media_type:literal) => {
        Asset {
            name: $name,
            media_type: $media_type,
            text: include_str!(concat!("../assets/", $name)),
        }
    };
}

pub(super) const STYLE: Asset = asset!("dashboard.css", "text/css; charset=utf-8");
pub(super) const SCRIPT: Asset = asset!("dashboard.js", "text/javascript; charset=utf-8");
pub(super) const ICON: Asset = asset!("icon.svg", "image/svg+xml");
pub(crate) const ASSETS: &[Asset] = &[STYLE, SCRIPT, ICON];

/// It changes with any of the files, so a browser may keep them.
static VERSION: LazyLock<String> = LazyLock::new(|| {
    let hash = ASSETS.iter().fold(Sha256::new(), |hash, asset| hash.chain_update(asset.text));
    hex::encode(&hash.finalize()[..4])
});

impl Asset {
    pub(super) fn url(&self) -> String {
        format!("{}?{}", self.name, *VERSION)
    }

    pub(crate) fn response(&self) -> Response {
        let headers = [
            (header::CONTENT_TYPE, self.media_type),
            (header::CACHE_CONTROL, "private, max-age=3600"),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        ];
        (headers, self.text).into_response()
    }
}
