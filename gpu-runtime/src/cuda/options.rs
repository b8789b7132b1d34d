//! The choices that a user of GPUs has.

use std::path::PathBuf;

/// How to run on GPUs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CudaOptions {
    /// Whether `f32` products may round their operands to TF32 where the module's precision allows it. On by default.
    pub allow_tf32: bool,
    /// Where compiled kernels and chosen algorithms are kept. By default `hlo` in the user's cache folder.
    pub cache_folder: Option<PathBuf>,
    /// Whether runs of kernels that are launched again become CUDA graphs. On by default.
    pub use_graphs: bool,
}

impl Default for CudaOptions {
    fn default() -> Self {
        let folder = |name| std::env::var_os(name).map(PathBuf::from).filter(|it| it.is_absolute());
        let caches = folder("XDG_CACHE_HOME").or_else(|| Some(folder("HOME")?.join(".cache")));
        Self { allow_tf32: true, cache_folder: caches.map(|it| it.join("hlo")), use_graphs: true }
    }
}
