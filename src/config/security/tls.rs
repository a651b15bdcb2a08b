//! Resolves the TLS keys. No file is read yet.

use std::path::PathBuf;

use crate::config::keys::{AnyKey, Key, Unset, tls as key};
use crate::config::kinds::{Hidden, Word};
use crate::config::secret::is_key_material;
use crate::config::{ConfigError, Properties, Secret};

/// The keys that bring certificates or private keys.
static MATERIAL: &[&dyn AnyKey] = &[
    &key::KEYSTORE,
    &key::KEY_PEM,
    &key::KEY_FILE,
    &key::CHAIN_PEM,
    &key::CHAIN_FILE,
    &key::TRUSTSTORE,
    &key::TRUSTSTORE_PEM,
];

/// The other keys that go into a rustls configuration.
static OPTIONS: &[&dyn AnyKey] = &[
    &key::CHECK_HOST,
    &key::CHECK_CERTIFICATE,
    &key::NEWEST_VERSION,
    &key::VERSIONS,
    &key::CIPHER_SUITES,
];

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum TlsVersion {
    V12,
    V13,
}

#[derive(Debug, Clone)]
#[cfg_attr(not(feature = "tls"), allow(dead_code))]
pub(crate) struct TlsSettings {
    /// The application's own configuration, which stands in for all the rest.
    #[cfg(feature = "tls")]
    pub rustls: Option<std::sync::Arc<rustls::ClientConfig>>,
    /// `None` trusts the platform's roots.
    pub trust: Option<Source>,
    pub identity: Option<Identity>,
    pub check_certificate: bool,
    pub check_host: bool,
    pub versions: Vec<TlsVersion>,
    /// IANA names. Empty allows all.
    pub cipher_suites: Vec<String>,
}

/// The client's certificate chain and private key, which may be in one place.
#[derive(Debug, Clone)]
#[cfg_attr(not(feature = "tls"), allow(dead_code))]
pub(crate) struct Identity {
    pub key: Source,
    /// `None` if it is with the key.
    pub chain: Option<Source>,
    pub key_password: Option<Secret>,
}

/// Where certificates or a key come from.
#[derive(Debug, Clone)]
#[cfg_attr(not(feature = "tls"), allow(dead_code))]
pub(crate) struct Source {
    /// The setting that named it.
    pub setting: &'static str,
    pub location: Location,
    pub password: Option<Secret>,
}

#[derive(Debug, Clone)]
#[cfg_attr(not(feature = "tls"), allow(dead_code))]
pub(crate) enum Location {
    File(PathBuf),
    Inline(Secret),
}

/// A setting that shows that the user expects TLS.
pub(super) fn asked_for_by(set: &Properties) -> Option<&'static str> {
    #[cfg(feature = "tls")]
    if set.plugins.rustls.is_some() {
        return Some("rustls_config");
    }
    set.first_of(MATERIAL)
}

impl TlsSettings {
    pub(super) fn resolve(set: &Properties) -> Result<Self, ConfigError> {
        if cfg!(not(feature = "tls")) {
            return Err(ConfigError::needs_feature(
                key::SECURITY_PROTOCOL.name,
                "tls",
            ));
        }
        if let (Some(own @ "rustls_config"), Some(other)) = (
            asked_for_by(set),
            set.first_of(MATERIAL).or(set.first_of(OPTIONS)),
        ) {
            return Err(ConfigError::conflict(
                other,
                own,
                "that configuration is used as it is",
            ));
        }
        let trust = either(set, &key::TRUSTSTORE, &key::TRUSTSTORE_PEM)?;
        Ok(Self {
            #[cfg(feature = "tls")]
            rustls: set.plugins.rustls.clone(),
            trust: trust.map(|trust| trust.locked(set.given(&key::TRUSTSTORE_PASSWORD))),
            identity: identity(set)?,
            check_certificate: set.get(&key::CHECK_CERTIFICATE),
            check_host: set.get(&key::CHECK_HOST),
            versions: versions(set)?,
            cipher_suites: set.given(&key::CIPHER_SUITES).unwrap_or_default(),
        })
    }
}

impl Source {
    pub(super) fn file(
        set: &Properties,
        key: &Key<Unset, Word>,
    ) -> Result<Option<Self>, ConfigError> {
        let setting = set.name(key);
        match set.given(key) {
            Some(path) if is_key_material(&path) => Err(ConfigError::invalid(
                setting,
                "expected a file's path, not its contents",
            )),
            path => Ok(path.map(|path| Self {
                setting,
                location: Location::File(path.into()),
                password: None,
            })),
        }
    }

    pub(super) fn locked(self, password: Option<Secret>) -> Self {
        Self { password, ..self }
    }
}

fn either(
    set: &Properties,
    file: &Key<Unset, Word>,
    inline: &Key<Unset, Hidden>,
) -> Result<Option<Source>, ConfigError> {
    match (Source::file(set, file)?, set.given(inline)) {
        (Some(_), Some(_)) => Err(set.conflict(file, inline, "give a file or the text, not both")),
        (file, None) => Ok(file),
        (None, Some(text)) => Ok(Some(Source {
            setting: set.name(inline),
            location: Location::Inline(text),
            password: None,
        })),
    }
}

fn identity(set: &Properties) -> Result<Option<Identity>, ConfigError> {
    let store = Source::file(set, &key::KEYSTORE)?;
    let private = either(set, &key::KEY_FILE, &key::KEY_PEM)?;
    let chain = either(set, &key::CHAIN_FILE, &key::CHAIN_PEM)?;
    let (private, chain) = match (store, private, chain) {
        (None, None, None) => return Ok(None),
        (Some(store), None, None) => (store, None),
        (None, Some(private), chain) => (private, chain),
        (None, None, Some(chain)) => {
            let reason = format!("`{}` needs its private key", chain.setting);
            return Err(match chain.location {
                Location::File(_) => ConfigError::missing(key::KEY_FILE.name, reason),
                Location::Inline(_) => ConfigError::missing(key::KEY_PEM.name, reason),
            });
        }
        (Some(store), Some(other), _) | (Some(store), _, Some(other)) => {
            let reason = "a client has one certificate and key";
            return Err(ConfigError::conflict(store.setting, other.setting, reason));
        }
    };
    let store_password = set.given(&key::KEYSTORE_PASSWORD);
    Ok(Some(Identity {
        key_password: set.given(&key::KEY_PASSWORD).or(store_password.clone()),
        key: private.locked(store_password),
        chain,
    }))
}

fn versions(set: &Properties) -> Result<Vec<TlsVersion>, ConfigError> {
    let (names, newest) = (set.get(&key::VERSIONS), set.get(&key::NEWEST_VERSION));
    let listed = |version| {
        let word = key::NEWEST_VERSION.kind.word(version);
        names.is_empty() || names.iter().any(|name| name.eq_ignore_ascii_case(word))
    };
    let mut versions = vec![TlsVersion::V13, TlsVersion::V12];
    versions.retain(|version| listed(*version));
    if versions.is_empty() {
        let reason = "kafjet speaks only TLSv1.2 and TLSv1.3";
        return Err(ConfigError::unsupported(key::VERSIONS.name, reason));
    }
    versions.retain(|version| *version <= newest);
    if versions.is_empty() {
        return Err(set.conflict(&key::VERSIONS, &key::NEWEST_VERSION, "no version is left"));
    }
    Ok(versions)
}
