//! Text that must not be printed.

use std::fmt;

use zeroize::Zeroizing;

/// A password, token or key. `Debug` hides it, and dropping it wipes it.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Secret(Zeroizing<String>);

impl Secret {
    pub(crate) fn expose(&self) -> &str {
        &self.0
    }
}

impl<T: Into<String>> From<T> for Secret {
    fn from(text: T) -> Self {
        Self(Zeroizing::new(text.into()))
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[hidden]")
    }
}

/// Whether `text` looks like a key, a certificate or a store: as PEM, or in Base64, which is how
/// secret stores and manifests hold them.
pub(super) fn is_key_material(text: &str) -> bool {
    // What PEM, DER's sequences and JKS start with.
    let starts = ["LS0tLS1", "MI", "MH", "MC4", "/u3+7Q"];
    let is_base64 = |c: char| c.is_ascii_alphanumeric() || "+/=\r\n".contains(c);
    text.contains("-----BEGIN")
        || text.len() >= 64
            && starts.iter().any(|start| text.starts_with(start))
            && text.chars().all(is_base64)
}
