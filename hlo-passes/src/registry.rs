//! Passes by name.

use crate::{PassError, Pipeline, Stage};

/// Every pass that has a name: those of the compiler's pipeline, and those that run only when asked for.
fn named_passes() -> Pipeline {
    // The first of a name is found, and the pipeline has an `async-collective-creator` that converts less.
    crate::collectives::parts()
        .then_all(crate::domains::parts())
        .then_all(Pipeline::for_stage(Stage::Scheduled))
        .then(crate::spmd::COLLECTIVE_MATMUL)
        .then_all(crate::simplify::parts())
        .then_all(crate::expand::parts())
}

impl Pipeline {
    /// The passes with these names, in this order.
    pub fn from_names<S: AsRef<str>>(names: impl IntoIterator<Item = S>) -> Result<Self, PassError> {
        names.into_iter().try_fold(Self::new(), |pipeline, name| Ok(pipeline.then_all(find(name.as_ref())?)))
    }

    /// The names that [`Pipeline::from_names`] knows, sorted.
    pub fn known_names() -> Vec<String> {
        let mut names: Vec<_> = named_passes().into_passes().map(|pass| pass.name().to_owned()).collect();
        names.sort();
        names.dedup();
        names
    }
}

fn find(name: &str) -> Result<Pipeline, PassError> {
    let found = named_passes().into_passes().find(|pass| pass.name() == name);
    found
        .map(Pipeline::from)
        .ok_or_else(|| PassError::UnknownPass { name: name.to_owned(), known: Pipeline::known_names() })
}
