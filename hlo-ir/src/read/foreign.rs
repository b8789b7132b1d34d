//! Files that are easily taken for HLO, and what to do with each.

use crate::ReadError;

const MLIR: &str = "this is StableHLO or other MLIR, not HLO. In Python, take `lowered.compiler_ir(\"hlo\")` or \
    `jaxlib._jax.mlir.mlir_module_to_xla_computation(contents)`, and save its `.as_serialized_hlo_module_proto()`";
const JAXPR: &str = "this is a jaxpr, not HLO. In Python, take `jax.jit(f).lower(*arguments).compiler_ir(\"hlo\")`, \
    and save its `.as_serialized_hlo_module_proto()`";

const SIGNATURES: &[(&[u8], &str)] = &[
    (b"ML\xefR", MLIR),
    (b"\x1f\x8b", "this is compressed with gzip; decompress it first"),
    (b"\x28\xb5\x2f\xfd", "this is compressed with zstd; decompress it first"),
    (b"\xfd7zXZ", "this is compressed with xz; decompress it first"),
    (b"BZh9", "this is compressed with bzip2; decompress it first"),
    (b"PK\x03\x04", "this is a zip archive or numpy's .npz, not a module"),
    (b"\x93NUMPY", "this is an array from numpy, not a module"),
    (b"version https://git-lfs", "this is a Git LFS pointer; `git lfs pull` fetches the file itself"),
];

fn refusal(message: &str) -> Result<(), ReadError> {
    Err(ReadError::Format { message: message.into() })
}

pub(super) fn refuse_by_signature(bytes: &[u8]) -> Result<(), ReadError> {
    SIGNATURES.iter().find(|(start, _)| bytes.starts_with(start)).map_or(Ok(()), |(_, message)| refusal(message))
}

/// Names the language of a text that is not HLO, if it is a known one.
pub(super) fn refuse_text(text: &str) -> Result<(), ReadError> {
    let starts = |starts: &[&str]| text.lines().any(|line| starts.iter().any(|it| line.trim_start().starts_with(it)));
    if text.trim().is_empty() {
        refusal("the file is empty")
    } else if text.contains("HloModule") {
        Ok(())
    } else if starts(&["func.func ", "module @", "module {", "module attributes", "\"builtin.module\""]) {
        refusal(MLIR)
    } else if starts(&["{ lambda "]) {
        refusal(JAXPR)
    } else {
        Ok(())
    }
}
