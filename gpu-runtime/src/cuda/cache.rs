//! Compiled kernels and chosen algorithms, kept on disk. A cache that cannot be read or written only costs time.

use std::io::Write;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

pub(super) struct Cache<'a>(pub Option<&'a Path>);

impl Cache<'_> {
    /// What was kept under `key`, or else what `make` yields, which is then kept.
    pub fn get_or<E>(&self, key: &[&str], make: impl FnOnce() -> Result<Vec<u8>, E>) -> Result<Vec<u8>, E> {
        let Some(folder) = self.0 else { return make() };
        let path = folder.join(format!("{:x}", Sha256::digest(key.join("\0"))));
        // Each file starts with the digest of its rest, since the driver would run a damaged kernel.
        if let Ok(file) = std::fs::read(&path)
            && let Some((digest, value)) = file.split_at_checked(Sha256::output_size())
            && Sha256::digest(value)[..] == *digest
        {
            return Ok(value.into());
        }
        let value = make()?;
        let _ = store(folder, path, &value);
        Ok(value)
    }
}

fn store(folder: &Path, path: PathBuf, value: &[u8]) -> std::io::Result<()> {
    std::fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(&Sha256::digest(value))?;
    file.write_all(value)?;
    file.persist(path)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::Cache;

    #[test]
    fn values_are_kept_by_key_and_made_again_if_damaged() {
        let folder = tempfile::tempdir().unwrap();
        let get =
            |key, fresh: u8| Cache(Some(folder.path())).get_or(&[key], || Ok::<_, ()>(vec![fresh; 4])).unwrap()[0];
        assert_eq!([get("a", 1), get("b", 2), get("a", 3)], [1, 2, 1]);
        for entry in folder.path().read_dir().unwrap() {
            let path = entry.unwrap().path();
            std::fs::write(&path, &std::fs::read(&path).unwrap()[..34]).unwrap();
        }
        assert_eq!([get("a", 4), get("a", 5)], [4, 4]);
    }
}
