//! `hf://OWNER/REPO[@REVISION]/PATH`. Its parts become paths in the cache, so each is checked.

use std::fmt;

pub const SCHEME: &str = "hf://";

#[derive(Clone, Debug, PartialEq)]
pub struct Address {
    pub owner: String,
    pub name: String,
    /// A branch, a tag or a commit.
    pub revision: String,
    /// With `/` between its parts.
    pub path: String,
}

impl Address {
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut parts = text.strip_prefix(SCHEME).unwrap_or_default().splitn(3, '/');
        let (Some(owner), Some(repository), Some(path)) = (parts.next(), parts.next(), parts.next()) else {
            return Err(format!("name a file, as in {SCHEME}OWNER/REPO/onnx/model.onnx"));
        };
        let (name, revision) = repository.split_once('@').unwrap_or((repository, "main"));
        if !is_name(owner) || !is_name(name) {
            return Err(format!("{:?} is not a repository's name", format!("{owner}/{name}")));
        }
        if revision == "refs" {
            return Err("write each / of a revision as %2F, as in @refs%2Fpr%2F1".into());
        }
        let revision = inside("revision", &revision.replace("%2F", "/").replace("%2f", "/"))?;
        Ok(Self { owner: owner.into(), name: name.into(), revision, path: inside("path", path)? })
    }

    /// The address of some file in a folder, which may be a whole repository, for [`beside`](Self::beside).
    pub fn in_folder(text: &str) -> Result<Self, String> {
        let folder = text.trim_end_matches('/');
        if !folder.strip_prefix(SCHEME).unwrap_or_default().contains('/') {
            return Err(format!("name a repository, as in {SCHEME}OWNER/REPO"));
        }
        Self::parse(&format!("{folder}/file"))
    }

    /// The file that a model at this address knows as `location`.
    pub fn beside(&self, location: &str) -> Result<Self, String> {
        let location = inside("data file", location)?;
        let path = self.path.rsplit_once('/').map_or(location.clone(), |(folder, _)| format!("{folder}/{location}"));
        Ok(Self { path, ..self.clone() })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}", self.owner, self.name, self.path)
    }
}

pub fn is_commit(text: &str) -> bool {
    text.len() == 40 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// The cache joins an owner and a name with `--`, so neither may hold that.
fn is_name(text: &str) -> bool {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    is_plain && !text.is_empty() && !text.starts_with('.') && !text.contains("--") && !text.contains("..")
}

/// A relative path that stays in its folder on every system, without its `.` parts.
fn inside(what: &str, path: &str) -> Result<String, String> {
    let parts: Vec<&str> = path.split('/').filter(|part| *part != ".").collect();
    // Windows ignores dots and spaces at the end of a name, and reads `\` and `:` as parts of a path.
    let is_plain = |part: &&str| {
        !part.trim_end_matches(['.', ' ']).is_empty()
            && !part.contains(|letter: char| letter.is_control() || "\\:".contains(letter))
    };
    match !parts.is_empty() && parts.iter().all(is_plain) {
        true => Ok(parts.join("/")),
        false => Err(format!("the {what} {path:?} doesn't name anything inside the repository")),
    }
}
