//! The bytes of an array, which stay in their file until a part of them is asked for.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::rc::Rc;

#[derive(Clone)]
pub struct Bytes {
    store: Rc<Store>,
    range: Range<usize>,
}

enum Store {
    Memory(Vec<u8>),
    File(File),
}

impl Bytes {
    pub fn of_file(file: File, length: usize) -> Self {
        Self { store: Rc::new(Store::File(file)), range: 0..length }
    }

    pub fn len(&self) -> usize {
        self.range.len()
    }

    /// Those within `range`, if it lies within these.
    pub fn slice(&self, range: Range<usize>) -> Option<Self> {
        let fits = range.start <= range.end && range.end <= self.len();
        fits.then(|| Self {
            store: self.store.clone(),
            range: self.range.start + range.start..self.range.start + range.end,
        })
    }

    /// Fills `target` with those from `offset` on.
    pub fn read(&self, offset: usize, target: &mut [u8]) -> io::Result<()> {
        let range = self.slice(offset..offset + target.len()).ok_or(io::ErrorKind::UnexpectedEof)?.range;
        match &*self.store {
            Store::Memory(bytes) => target.copy_from_slice(&bytes[range]),
            Store::File(file) => {
                let mut file: &File = file;
                file.seek(SeekFrom::Start(range.start as u64))?;
                file.read_exact(target)?;
            }
        }
        Ok(())
    }

    /// The first `count`, or all if there are fewer.
    pub fn first(&self, count: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; count.min(self.len())];
        self.read(0, &mut bytes).map(|()| bytes)
    }
}

impl From<Vec<u8>> for Bytes {
    fn from(bytes: Vec<u8>) -> Self {
        Self { range: 0..bytes.len(), store: Rc::new(Store::Memory(bytes)) }
    }
}
