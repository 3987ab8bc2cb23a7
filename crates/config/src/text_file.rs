//! Text files: UTF-8, or the encoding that a byte-order mark names. PowerShell's `>` writes UTF-16.
//!
//! Every error is one line that names the file. None quotes the file, which may hold a password or a key.

use std::fmt::Display;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

/// Reads a file that must be valid text throughout.
pub fn read(path: &Path) -> Result<String, String> {
    decode(&read_bytes(path)?, path.display())
}

/// Reads a file of definitions, where the path `-` stands for standard input.
///
/// An empty one is an error, because that is what a failed export leaves behind.
pub fn read_definitions(path: &Path) -> Result<String, String> {
    let mut origin = path.display().to_string();
    let mut bytes = Vec::new();
    if path == Path::new("-") {
        origin = "standard input".into();
        io::stdin().read_to_end(&mut bytes).map_err(|error| cannot_read(&origin, &error))?;
    } else {
        bytes = read_bytes(path)?;
    }
    let text = decode(&bytes, &origin)?;
    if text.is_empty() { Err(format!("{origin} is empty")) } else { Ok(text) }
}

/// Reads a PEM file. What lies around its blocks is commentary in any encoding, so invalid bytes are no error.
pub fn read_pem(path: &Path) -> Result<String, String> {
    read_bytes(path).map(|bytes| decode_pem(&bytes))
}

/// Reads a file that may be binary.
pub fn read_bytes(path: &Path) -> Result<Vec<u8>, String> {
    std::fs::read(path).map_err(|error| cannot_read(path.display(), &error))
}

/// Decodes as [`read`] does. The error names `origin` and the first invalid line.
pub fn decode(bytes: &[u8], origin: impl Display) -> Result<String, String> {
    let (text, encoding, has_errors) = encoding_rs::UTF_8.decode(bytes);
    if has_errors {
        let line = 1 + text.lines().take_while(|line| !line.contains(char::REPLACEMENT_CHARACTER)).count();
        return Err(format!("{origin}, line {line}: this is not {}; save it as UTF-8", encoding.name()));
    }
    Ok(text.into())
}

/// Decodes as [`read_pem`] does.
pub fn decode_pem(bytes: &[u8]) -> String {
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    text.into()
}

/// Ends every line in LF, whether it ended in LF, CR LF or CR.
pub(crate) fn with_plain_line_ends(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "\n")
}

/// The number of the line that follows `before`, which is the start of a text. The first line is 1.
pub fn line_after(before: &str) -> usize {
    before.matches('\n').count() + 1
}

/// Whether `path` has this extension, in any case.
pub fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|actual| actual.eq_ignore_ascii_case(extension))
}

/// What a folder holds, other than folders, sorted by name.
pub fn files_in(folder: &Path) -> Result<Vec<PathBuf>, String> {
    let entries = folder.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut files: Vec<PathBuf> = entries.map_err(|error| cannot_read(folder.display(), &error))?;
    files.retain(|file| !file.is_dir());
    files.sort();
    Ok(files)
}

fn cannot_read(origin: impl Display, error: &io::Error) -> String {
    format!("cannot read {origin}: {error}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_byte_order_mark_chooses_the_encoding_and_is_dropped() {
        for bytes in [&b"a\xc3\xa9"[..], b"\xef\xbb\xbfa\xc3\xa9", b"\xff\xfea\0\xe9\0", b"\xfe\xff\0a\0\xe9"] {
            assert_eq!(decode(bytes, "file").unwrap(), "aé");
            assert_eq!(decode_pem(bytes), "aé");
        }
    }

    #[test]
    fn an_invalid_byte_is_an_error_that_names_its_line_except_in_pem() {
        let latin_1 = b"one\ncaf\xe9\nthree";
        assert_eq!(decode(latin_1, "file").unwrap_err(), "file, line 2: this is not UTF-8; save it as UTF-8");
        assert!(decode_pem(latin_1).ends_with("\nthree"));
    }

    #[test]
    fn lines_may_end_in_any_way() {
        assert_eq!(with_plain_line_ends("a\r\nb\rc\n"), "a\nb\nc\n");
    }

    #[test]
    fn an_empty_file_of_definitions_is_refused() {
        let file = tempfile::NamedTempFile::new().unwrap();
        assert_eq!(read_definitions(file.path()).unwrap_err(), format!("{} is empty", file.path().display()));
    }

    #[test]
    fn a_missing_file_is_named() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("absent");
        assert!(read(&path).unwrap_err().starts_with(&format!("cannot read {}: ", path.display())));
    }
}
