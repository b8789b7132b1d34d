//! Something for each leaf of a value.

use std::rc::Rc;

use hlo_ir::Shape;

/// Nested like a shape. Cloning and taking an element cost nothing, however wide the tuple.
#[derive(Clone, Debug)]
pub(crate) enum Tree {
    Leaf(usize),
    Tuple(Rc<[Tree]>),
}

impl Tree {
    /// `leaf` is called for the leaves of `shape`, from left to right.
    pub fn new(shape: &Shape, leaf: &mut impl FnMut(&Shape) -> usize) -> Self {
        match shape.as_tuple() {
            Some(elements) => Self::Tuple(elements.iter().map(|it| Self::new(it, leaf)).collect()),
            None => Self::Leaf(leaf(shape)),
        }
    }

    /// `leaves`, nested like `shape`.
    pub fn of(shape: &Shape, leaves: impl IntoIterator<Item = usize>) -> Self {
        let mut leaves = leaves.into_iter();
        Self::new(shape, &mut |_| leaves.next().expect("there is an entry for each leaf"))
    }

    pub fn element(&self, index: usize) -> Self {
        match self {
            Self::Tuple(elements) => elements[index].clone(),
            Self::Leaf(_) => unreachable!("the verifier lets only tuples be taken apart"),
        }
    }

    pub fn leaves(&self) -> smallvec::SmallVec<[usize; 2]> {
        match self {
            Self::Leaf(leaf) => smallvec::smallvec![*leaf],
            Self::Tuple(elements) => elements.iter().flat_map(Self::leaves).collect(),
        }
    }
}
