//! Where libraries are looked for.

use std::env;
use std::path::{Path, PathBuf};

use libloading::Library;

/// The variable that replaces the whole search by its own folders.
const OVERRIDE: &str = "HLO_CUDA_PATH";

/// Opens the first of `names` that any place has, and says where that was.
pub(super) fn open(names: &[&str]) -> Result<(Library, PathBuf), String> {
    let (folders, mut refusals) = (folders(), String::new());
    for path in names.iter().flat_map(|name| folders.iter().map(move |folder| folder.join(name))) {
        let is_left_to_system = path.parent() == Some(Path::new(""));
        if !is_left_to_system && !path.exists() {
            continue;
        }
        // NVRTC opens its built-ins by name, which works outside the system's folders only if they are open already.
        if let (Some(folder), true) = (path.parent(), names[0].starts_with("libnvrtc")) {
            // SAFETY: as below.
            starting_with(folder, "libnvrtc-builtins.so.")
                .iter()
                .for_each(|it| std::mem::forget(unsafe { Library::new(it) }));
        }
        // SAFETY: NVIDIA's libraries may be opened at any time, and are never closed.
        match unsafe { Library::new(&path) } {
            Ok(library) => return Ok((library, path)),
            Err(_) if is_left_to_system => {}
            Err(error) => {
                let cause = std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string);
                refusals += &format!("; {} does not open: {cause}", path.display());
            }
        }
    }
    let place = if variable(OVERRIDE).is_empty() { "the system, CUDA_HOME or Python's packages" } else { OVERRIDE };
    Err(format!("no {} in {place}{refusals}", names.join(" or ")))
}

/// In order. The empty one stands for the system's own search.
fn folders() -> Vec<PathBuf> {
    let chosen = variable(OVERRIDE);
    if !chosen.is_empty() {
        return chosen;
    }
    let toolkits = ["CUDA_HOME", "CUDA_PATH"].into_iter().flat_map(variable);
    let mut folders: Vec<_> = toolkits.flat_map(|root| [root.join("lib64"), root.join("lib")]).collect();
    folders.push(PathBuf::new());
    let interpreters = variable("PATH").into_iter().filter_map(|bin| bin.parent().map(Path::to_owned));
    let user = variable("HOME").into_iter().map(|home| home.join(".local"));
    let mut packages = variable("PYTHONPATH");
    for prefix in ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().flat_map(variable).chain(user).chain(interpreters) {
        let pythons = starting_with(&prefix.join("lib"), "python3");
        packages.extend(pythons.iter().flat_map(|python| [python.join("site-packages"), python.join("dist-packages")]));
    }
    folders.extend(packages.iter().flat_map(|it| starting_with(&it.join("nvidia"), "")).map(|wheel| wheel.join("lib")));
    folders.extend(variable("CONDA_PREFIX").iter().map(|prefix| prefix.join("lib")));
    folders.push("/usr/local/cuda/lib64".into());
    folders
}

fn variable(name: &str) -> Vec<PathBuf> {
    env::split_paths(&env::var_os(name).unwrap_or_default()).filter(|it| !it.as_os_str().is_empty()).collect()
}

/// The entries of `folder` whose names start with `prefix`, sorted.
fn starting_with(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let mut paths: Vec<_> =
        entries.filter(|it| it.file_name().to_string_lossy().starts_with(prefix)).map(|it| it.path()).collect();
    paths.sort();
    paths
}
