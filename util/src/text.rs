//! Reads text that a person wrote. Some editors put a byte-order mark at the start of a file.

use std::path::Path;
use std::{fs, io};

const BOM: &str = "\u{feff}";

/// Reads a UTF-8 file, and removes a byte-order mark from its start.
pub fn read(path: &Path) -> io::Result<String> {
    Ok(without_bom(&fs::read_to_string(path)?).to_owned())
}

/// Like [`read`], for a format such as PEM that allows other encodings in its comments.
pub fn read_bytes(path: &Path) -> io::Result<Vec<u8>> {
    let bytes = fs::read(path)?;
    Ok(bytes.strip_prefix(BOM.as_bytes()).unwrap_or(&bytes).to_vec())
}

/// Removes byte-order marks from the start of the text.
pub fn without_bom(text: &str) -> &str {
    text.trim_start_matches(BOM)
}

/// Removes byte-order marks from the start of the text, and then white space from both ends.
pub fn trim(text: &str) -> &str {
    without_bom(text).trim()
}

/// Like [`trim`], for a value that was pasted together, and so may have a mark after white space.
pub fn trim_all(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || BOM.contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_leading_byte_order_mark_is_removed() {
        assert_eq!(without_bom("\u{feff} a\u{feff}\n"), " a\u{feff}\n");
        assert_eq!(trim("\u{feff} a b\r\n"), "a b");
    }
}
