//! Reads keys from properties files and the environment.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use encoding_rs::UTF_8;
use java_properties::{LineContent, PropertiesIter};
use zeroize::Zeroizing;

use super::{ConfigError, Properties};

/// The largest file of settings, certificates or keys. All public roots together take 220 KiB.
const MAX_FILE_LEN: u64 = 4 << 20;

pub(crate) fn read_file(path: &Path) -> io::Result<Zeroizing<Vec<u8>>> {
    let mut bytes = Zeroizing::new(Vec::new());
    File::open(path)?
        .take(MAX_FILE_LEN + 1)
        .read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_LEN {
        return Err(io::Error::other("it is larger than 4 MiB"));
    }
    Ok(bytes)
}

impl Properties {
    pub(crate) fn load_file(&mut self, path: &Path) -> Result<(), ConfigError> {
        let unreadable = |reason: String| ConfigError::File {
            file: path.display().to_string(),
            reason,
        };
        let bytes = read_file(path).map_err(|error| unreadable(error.to_string()))?;
        // The parser would drop a last line that ends in a backslash.
        let text = Zeroizing::new(UTF_8.decode(&bytes).0.replace("\r\n", "\n") + "\n\n");
        let lines: Vec<_> = text.split(['\n', '\r']).collect();
        let at = |number: usize| lines.get(number.checked_sub(1)?).copied();
        let lone_backslash = |number: usize| {
            unreadable(format!(
                "line {number} has a backslash that would be read as an escape; write it twice"
            ))
        };
        if let Some(index) = lines.iter().position(|line| loses_a_backslash(line)) {
            return Err(lone_backslash(index + 1));
        }
        for line in PropertiesIter::new_with_encoding(text.as_bytes(), UTF_8) {
            let (number, key, value) = match line {
                Ok(line) => match (line.line_number(), line.consume_content()) {
                    (number, LineContent::KVPair(key, value)) => {
                        (number, key, Zeroizing::new(value))
                    }
                    (_, LineContent::Comment(_)) => continue,
                },
                // Unlike Java, the parser reads escapes in comments too.
                Err(error) if error.line_number().and_then(at).is_some_and(is_comment) => continue,
                Err(error) => return Err(unreadable(error.to_string())),
            };
            if key.contains(['\u{fffd}', '\0']) || value.contains('\u{fffd}') {
                return Err(unreadable(format!(
                    "line {number} is not UTF-8; save the file as that"
                )));
            }
            // As in `C:\temp\root.pem`.
            if key.ends_with(".location")
                && value.trim().contains(char::is_control)
                && at(number).is_some_and(|line| line.contains(":\\"))
            {
                return Err(lone_backslash(number));
            }
            match self.set(&key, &value) {
                Err(ConfigError::Unknown { .. })
                    if at(number - 1).is_some_and(fails_to_continue) =>
                {
                    return Err(unreadable(format!(
                        "line {} has a space after its last backslash, so it does not continue",
                        number - 1
                    )));
                }
                // It may be a stray piece of a password or a private key, so it is not shown.
                Err(ConfigError::Unknown { nearest: None, .. }) if !is_dotted(&key) => {
                    return Err(unreadable(format!(
                        "line {number} does not start with a known key; if it continues the line \
                         before, end that one with a backslash"
                    )));
                }
                result => result?,
            }
        }
        Ok(())
    }

    pub(crate) fn load_env(
        &mut self,
        prefix: &str,
        variables: impl Iterator<Item = (OsString, OsString)>,
    ) -> Result<(), ConfigError> {
        let prefix = format!("{}_", prefix.trim_end_matches('_'));
        let mut variables: Vec<_> = variables.collect();
        variables.sort();
        for (variable, value) in &variables {
            let variable = variable.to_string_lossy();
            let Some(name) = variable.strip_prefix(&prefix) else {
                continue;
            };
            let not_text = || ConfigError::invalid(&variable, "it is not UTF-8");
            let value = value.to_str().ok_or_else(not_text)?;
            match self.set(&name.to_lowercase().replace('_', "."), value) {
                Err(ConfigError::Unknown { nearest, .. }) => {
                    let spell =
                        |key: String| prefix.clone() + &key.to_uppercase().replace('.', "_");
                    let (key, nearest) = (variable.into_owned(), nearest.map(spell));
                    return Err(ConfigError::Unknown { key, nearest });
                }
                result => result?,
            }
        }
        Ok(())
    }
}

fn is_comment(line: &str) -> bool {
    line.trim_start().starts_with(['#', '!'])
}

/// What follows each backslash that is not doubled.
fn escapes(line: &str) -> impl Iterator<Item = &str> {
    let parts = line.split(r"\\").filter(|_| !is_comment(line));
    parts.flat_map(|part| part.split('\\').skip(1))
}

/// Before a letter that makes no escape, as in a path or a password, Java drops it silently.
fn loses_a_backslash(line: &str) -> bool {
    escapes(line).any(|rest| match rest.as_bytes() {
        [b't' | b'n' | b'r' | b'f', ..] => false,
        [b'u', hex @ ..] => hex.iter().take_while(|c| c.is_ascii_hexdigit()).count() < 4,
        _ => rest.starts_with(char::is_alphanumeric),
    })
}

fn fails_to_continue(line: &str) -> bool {
    let last = escapes(line).last();
    line.trim_end().ends_with('\\') && last.is_some_and(|rest| rest.trim().is_empty())
}

fn is_dotted(key: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "._-".contains(c);
    key.contains('.') && key.chars().all(is_plain)
}
