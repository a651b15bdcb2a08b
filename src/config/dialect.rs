//! Finds what a key's name means, in Java's words or librdkafka's.

use super::keys::foreign::{self, Refused};
use super::keys::librdkafka::{self, Alias, Conversion};
use super::keys::{self, AnyKey};
use super::{ConfigError, Properties};

/// Whose keys a config reads.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dialect {
    /// The Java client's keys.
    #[default]
    Java,
    /// librdkafka's keys and Java's. Where they differ, librdkafka's meaning holds, and so does
    /// its default partitioner, CRC32.
    Librdkafka,
    /// Java's keys and librdkafka's. Where they differ, Java's meaning holds, and so does its
    /// default partitioner, murmur2.
    Mixed,
}

impl Properties {
    /// Sets a key by its name, and checks the value.
    pub(crate) fn set(&mut self, name: &str, text: &str) -> Result<(), ConfigError> {
        let (name, text) = (name.trim(), text.trim());
        // librdkafka's keys for topics may say so.
        let bare = name
            .strip_prefix("topic.")
            .filter(|_| self.dialect != Dialect::Java);
        if self.set_known(name, text)? || self.set_known(bare.unwrap_or(name), text)? {
            return Ok(());
        }
        let key = name.to_owned();
        match foreign::OBSOLETE.iter().find(|(old, _)| *old == name) {
            Some(&(_, replacement)) => Err(ConfigError::Obsolete { key, replacement }),
            None => Err(ConfigError::Unknown {
                key,
                nearest: self.nearest(name),
            }),
        }
    }

    /// Returns false if nobody has such a key.
    fn set_known(&mut self, name: &str, text: &str) -> Result<bool, ConfigError> {
        let own = keys::find(self.role, name);
        match (own, librdkafka::aliases(name).next(), self.dialect) {
            // Java has no meaning for this value, such as a timeout of 0.
            (Some(key), Some(alias), Dialect::Mixed) if !key.kind().accepts(text) => {
                self.set_alias(alias, text)?;
            }
            (Some(key), None, _) | (Some(key), _, Dialect::Java | Dialect::Mixed) => {
                self.set_checked(key, None, text)?;
            }
            (None, Some(Alias(_, ours, _)), Dialect::Java)
                if keys::find(self.role, ours.name()).is_some() =>
            {
                let reason = format!(
                    "it is librdkafka's key; use `{}`, or read the settings as librdkafka's",
                    ours.name()
                );
                return Err(ConfigError::unsupported(name, reason));
            }
            (_, Some(_), _) => {
                librdkafka::aliases(name).try_for_each(|alias| self.set_alias(alias, text))?;
            }
            (None, None, _) => {
                match Refused::of(name) {
                    Some(refused) if !refused.allows(text) => {
                        return Err(ConfigError::unsupported(name, refused.reason));
                    }
                    None if !foreign::is_unused(name) && !keys::is_ours(name) => return Ok(false),
                    _ => self.unused.insert(name.to_owned()),
                };
            }
        }
        Ok(true)
    }

    fn set_alias(&mut self, alias: &Alias, text: &str) -> Result<(), ConfigError> {
        let &Alias(name, key, conversion) = alias;
        let earlier = self.alias(key);
        let outranked = matches!(conversion, Conversion::Unless(other) if earlier == Some(other));
        if outranked || keys::find(self.role, key.name()).is_none() {
            self.unused.insert(name.to_owned());
            return Ok(());
        }
        self.unused
            .extend(earlier.filter(|earlier| *earlier != name).map(Into::into));
        self.set_checked(key, Some(name), &conversion.apply(text))
    }

    fn set_checked(
        &mut self,
        key: &'static dyn AnyKey,
        alias: Option<&'static str>,
        text: &str,
    ) -> Result<(), ConfigError> {
        let short_booleans = self.dialect != Dialect::Java && !key.kind().accepts(text);
        let text = match text {
            "1" | "t" if short_booleans && key.kind().accepts("true") => "true",
            "0" | "f" if short_booleans && key.kind().accepts("false") => "false",
            _ => text,
        };
        self.put_as(key, alias, text);
        self.check_one(key)
    }

    fn nearest(&self, name: &str) -> Option<String> {
        let typed: String = name.chars().take(100).collect();
        let typed = typed.to_lowercase().replace(['_', '-'], ".");
        let aliases = librdkafka::ALIASES
            .iter()
            .filter(|_| self.dialect != Dialect::Java);
        let known = keys::all(self.role)
            .map(|key| key.name())
            .chain(aliases.map(|alias| alias.0))
            .chain(foreign::unused().filter(|key| !key.ends_with('.')));
        known
            .map(|key| (strsim::osa_distance(&typed, key), key))
            .min_by_key(|(distance, _)| *distance)
            .filter(|(distance, _)| *distance <= typed.len() / 3 + 1)
            .map(|(_, key)| key.to_owned())
    }
}
