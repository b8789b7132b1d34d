//! The names that writers give: legal in text, and unique in the whole module.

use std::borrow::Cow;
use std::fmt::Write;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{ComputationId, ElementType, InstructionId, InstructionMap, Module};

/// A name for every computation and instruction of a module.
///
/// A clash is settled as XLA's parser settles it, so both give one text the same names. Instructions without a
/// name of their own come last, and so never take another's.
pub(crate) struct Names<'a> {
    computations: Vec<Cow<'a, str>>,
    instructions: Vec<Option<InstructionMap<Cow<'a, str>>>>,
}

impl<'a> Names<'a> {
    pub fn new(module: &'a Module) -> Self {
        let mut names = Self {
            computations: vec![Cow::Borrowed(""); module.id_bound()],
            instructions: vec![None; module.id_bound()],
        };
        let (mut computations, mut instructions) = (Namespace::default(), Namespace::default());
        instructions.taken.reserve(module.instruction_count());
        for named in [true, false] {
            for (id, computation) in module.iter() {
                if named {
                    names.computations[id.index()] = computations.claim(computation.name());
                }
                let table = names.instructions[id.index()]
                    .get_or_insert_with(|| InstructionMap::new(computation, Cow::Borrowed("")));
                for (id, instruction) in computation.iter().filter(|(_, it)| it.is_named() == named) {
                    table[id] = instructions.claim(instruction.name());
                }
            }
        }
        names
    }

    pub fn computation(&self, id: ComputationId) -> &str {
        &self.computations[id.index()]
    }

    pub fn instruction(&self, computation: ComputationId, id: InstructionId) -> &str {
        &self.instructions[computation.index()].as_ref().expect("every computation has been named")[id]
    }
}

/// The names given so far, each as a stem and a number. A name without a number has 0.
#[derive(Default)]
struct Namespace<'a> {
    /// For each stem, its own id and the number from which to look for a free one.
    stems: FxHashMap<Cow<'a, str>, (usize, u64)>,
    taken: FxHashSet<(usize, u64)>,
}

impl<'a> Namespace<'a> {
    fn claim(&mut self, wanted: &'a str) -> Cow<'a, str> {
        let name = legal(wanted);
        let split = name.rsplit_once('.').filter(|(stem, digits)| !stem.is_empty() && !digits.starts_with('-'));
        let split = split.and_then(|(stem, digits)| Some((stem.len(), digits.parse::<i64>().ok()?.unsigned_abs())));
        let (length, asked) = split.unwrap_or((name.len(), 0));
        let stem = match &name {
            Cow::Borrowed(name) => Cow::Borrowed(&name[..length]),
            Cow::Owned(name) => Cow::Owned(name[..length].to_owned()),
        };
        let fresh = (self.stems.len(), 0);
        let (stem_id, next) = self.stems.entry(stem).or_insert(fresh);
        let mut number = asked;
        while !self.taken.insert((*stem_id, number)) {
            number = *next;
            *next += 1;
        }
        let padded = name.len() > length + 2 && name[length..].starts_with(".0");
        if number == asked && !padded {
            return name;
        }
        let mut name = name[..length].to_owned();
        if number > 0 || split.is_some() {
            let _ = write!(name, ".{number}");
        }
        name.into()
    }
}

/// Whether `byte` may follow the first one of a name.
pub(crate) const fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'.' | b'-')
}

/// `name` with `_` for each character that text cannot hold, and after a word that would start a shape.
pub(crate) fn legal(name: &str) -> Cow<'_, str> {
    let starts_well = name.starts_with(|it: char| it.is_ascii_alphabetic() || it == '_');
    let reserved = ElementType::from_name(name).is_some() || matches!(name, "token" | "opaque");
    if starts_well && !reserved && name.bytes().all(is_name_byte) {
        return name.into();
    }
    let keep = |(at, it): (usize, char)| it.is_ascii() && is_name_byte(it as u8) && (at > 0 || starts_well);
    let mut legal: String = name.char_indices().map(|it| if keep(it) { it.1 } else { '_' }).collect();
    if reserved || legal.is_empty() {
        legal.push('_');
    }
    legal.into()
}

#[cfg(test)]
mod tests {
    use super::Namespace;

    #[test]
    fn names_become_legal_and_unique() {
        let mut namespace = Namespace::default();
        let wanted = ["x", "x", "x.1", "x.007", "y.0", "y", "a/b", "a b", "7up", "", "f32", "é", "z.", "z."];
        let given = ["x", "x.1", "x.2", "x.7", "y.0", "y.1", "a_b", "a_b.1", "_up", "_", "f32_", "_.1", "z.", "z..1"];
        assert_eq!(wanted.map(|name| namespace.claim(name)), given);
    }
}
