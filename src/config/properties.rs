//! What a user has set, by key, for any kind of client.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use super::keys::{self, AnyKey, Fixed, Key, Role, Unset};
use super::kinds::Kind;
use super::secret::is_key_material;
use super::{ConfigError, Dialect, Plugins, Secret};

/// Values as text. They are checked when they are read, so that typed setters need not fail.
#[derive(Clone)]
pub(crate) struct Properties {
    pub(super) role: Role,
    pub(super) dialect: Dialect,
    entries: BTreeMap<&'static str, Entry>,
    /// Keys that were accepted and change nothing. Their values are not kept.
    pub unused: BTreeSet<String>,
    pub plugins: Plugins,
}

#[derive(Clone)]
struct Entry {
    key: &'static dyn AnyKey,
    text: Secret,
    /// The key through which it was set, if that had another name or meaning.
    alias: Option<&'static str>,
}

impl Properties {
    pub(crate) fn new(role: Role, dialect: Dialect) -> Self {
        Self {
            role,
            dialect,
            entries: BTreeMap::new(),
            unused: BTreeSet::new(),
            plugins: Plugins::default(),
        }
    }

    /// Those of these settings that apply to `role`.
    pub(crate) fn for_role(&self, role: Role) -> Self {
        let mut set = Self {
            role,
            unused: BTreeSet::new(),
            ..self.clone()
        };
        set.entries
            .retain(|name, _| keys::find(role, name).is_some());
        set
    }

    pub(crate) fn put(&mut self, key: &'static dyn AnyKey, value: impl ToString) {
        self.put_as(key, None, value.to_string());
    }

    pub(crate) fn put_millis(&mut self, key: &'static dyn AnyKey, value: Duration) {
        self.put(key, value.as_nanos() as f64 / 1e6);
    }

    pub(super) fn put_as(
        &mut self,
        key: &'static dyn AnyKey,
        alias: Option<&'static str>,
        text: impl Into<Secret>,
    ) {
        let text = text.into();
        if text.expose().is_empty() && key.kind().empty_is_unset() {
            self.entries.remove(key.name());
        } else {
            self.entries.insert(key.name(), Entry { key, text, alias });
        }
    }

    /// Checks each value on its own. The getters rely on it.
    pub(crate) fn check(&self) -> Result<(), ConfigError> {
        self.entries.values().try_for_each(Entry::check)
    }

    pub(super) fn check_one(&self, key: &dyn AnyKey) -> Result<(), ConfigError> {
        self.entries.get(key.name()).map_or(Ok(()), Entry::check)
    }

    pub(crate) fn has(&self, key: &dyn AnyKey) -> bool {
        self.entries.contains_key(key.name())
    }

    pub(crate) fn alias(&self, key: &dyn AnyKey) -> Option<&'static str> {
        self.entries.get(key.name())?.alias
    }

    /// The name by which the user knows `key`, for errors.
    pub(crate) fn name(&self, key: &dyn AnyKey) -> &'static str {
        self.alias(key).unwrap_or(key.name())
    }

    /// The name of the first of `keys` that is set.
    pub(crate) fn first_of(&self, keys: &[&dyn AnyKey]) -> Option<&'static str> {
        let found = keys.iter().find(|key| self.has(**key));
        found.map(|key| self.name(*key))
    }

    pub(crate) fn conflict(
        &self,
        key: &dyn AnyKey,
        other: &dyn AnyKey,
        reason: impl ToString,
    ) -> ConfigError {
        ConfigError::conflict(self.name(key), self.name(other), reason)
    }

    /// The value that the user gave.
    pub(crate) fn given<D, K: Kind>(&self, key: &Key<D, K>) -> Option<K::Value> {
        key.kind.parse(self.entries.get(key.name)?.text.expose())
    }

    /// The value that the user gave, or the default.
    pub(crate) fn get<K: Kind>(&self, key: &Key<Fixed, K>) -> K::Value {
        self.given(key)
            .or_else(|| key.kind.parse(key.default.0))
            .expect("every default in the table is valid")
    }

    /// The value of a key that must be set because of `reason`.
    pub(crate) fn require<K: Kind>(
        &self,
        key: &Key<Unset, K>,
        reason: &str,
    ) -> Result<K::Value, ConfigError> {
        self.given(key)
            .ok_or_else(|| ConfigError::missing(key.name, reason))
    }
}

impl Entry {
    fn check(&self) -> Result<(), ConfigError> {
        let kind = self.key.kind();
        if kind.accepts(self.text.expose()) {
            return Ok(());
        }
        let reason = format!("expected {}; got {self:?}", kind.describe());
        let name = self.alias.unwrap_or(self.key.name());
        Err(ConfigError::invalid(name, reason))
    }
}

impl fmt::Debug for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (kind, text) = (self.key.kind(), self.text.expose());
        // A connection string, a URL with a password or a key was put where it does not belong.
        let misplaced = is_key_material(text) || !kind.accepts(text) && text.contains(['=', '@']);
        if kind.is_secret() || misplaced {
            return self.text.fmt(f);
        }
        text.fmt(f)
    }
}

impl fmt::Debug for Properties {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.entries.fmt(f)
    }
}
