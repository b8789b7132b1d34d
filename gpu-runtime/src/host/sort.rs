//! Sort and top-k. Both work out an order of positions for each line, and then move the elements.

use smallvec::SmallVec;

use super::memory::{Address, with_scratch};
use super::team::Team;
use super::tile::VectorFunction;
use super::{InstructionSet, Memory};
use crate::error::Unsupported;
use crate::kernel::Function;
use crate::program::{Buffer, Lines, Operation, Sort};

/// The elements below which a task is not worth another thread.
const TASK_ELEMENTS: usize = 2048;

/// The length from which counting beats comparing.
const RADIX_LENGTH: usize = 256;

/// The keys that top-k looks at in one go.
const KEY_CHUNK: usize = 1024;

pub(super) struct HostSort {
    lines: Lines,
    /// Each input with its output and the bytes of its elements.
    arrays: Vec<(Buffer, Buffer, usize)>,
    order: Order,
}

enum Order {
    /// The least significant key first, each with its bytes.
    Keys(Vec<(VectorFunction, usize)>),
    Comparator(VectorFunction),
}

impl HostSort {
    pub fn new(sort: &Sort, operation: &Operation, set: InstructionSet) -> Result<Self, Unsupported> {
        refuse_long(sort.lines)?;
        let key = |key: &Function| Ok((VectorFunction::new(key, set)?, key.result_widths()[0]));
        let order = match &sort.keys {
            Some(keys) => Order::Keys(keys.iter().rev().map(key).collect::<Result<_, _>>()?),
            None => Order::Comparator(VectorFunction::new(&sort.comparator, set)?),
        };
        let buffers =
            operation.inputs.iter().zip(&operation.outputs).zip(sort.comparator.array_widths().into_iter().step_by(2));
        Ok(Self {
            lines: sort.lines,
            arrays: buffers.map(|((&input, &output), width)| (input, output, width)).collect(),
            order,
        })
    }

    /// Two arrays of items, the order, and a copy of each input's line if that is not contiguous.
    pub fn scratch_bytes(&self) -> usize {
        let copies: usize = self.arrays.iter().filter(|_| self.lines.inner > 1).map(|it| it.2).sum();
        self.lines.length.next_multiple_of(16) * (2 * size_of::<u64>() + size_of::<u32>() + copies)
    }

    /// # Safety
    /// As for a routine.
    pub unsafe fn run(&self, memory: &Memory, team: &Team) {
        let (Lines { length, inner, .. }, room) = (self.lines, self.lines.length.next_multiple_of(16));
        team.run_ranges(self.lines.count(), TASK_ELEMENTS / length, |lines| {
            // SAFETY: as the caller promises. The scratch is cut as `scratch_bytes` says, and each task has its own lines.
            with_scratch(self.scratch_bytes(), |scratch| unsafe {
                let (items, spare) =
                    (scratch.slice_mut::<u64>(length), scratch.plus(8 * room).slice_mut::<u64>(length));
                let order = scratch.plus(16 * room).slice_mut::<u32>(length);
                for start in lines.map(|line| self.lines.start(line)) {
                    let (mut sources, mut free) = (SmallVec::<[Address; 4]>::new(), scratch.plus(20 * room));
                    for &(input, _, width) in &self.arrays {
                        let line = memory.address(input).plus(start * width);
                        sources.push(if inner > 1 { free } else { line });
                        if inner > 1 {
                            permute(free, 1, line, width, (0..length).map(|it| it * inner));
                            free = free.plus(room * width);
                        }
                    }
                    order.iter_mut().zip(0..).for_each(|(entry, position)| *entry = position);
                    match &self.order {
                        Order::Keys(keys) => keys
                            .iter()
                            .for_each(|(key, width)| sort_by_key(order, key, *width, &sources, [items, spare])),
                        Order::Comparator(comparator) => self.sort_by_comparing(order, comparator, &sources, spare),
                    }
                    for (&(_, output, width), &source) in self.arrays.iter().zip(&sources) {
                        permute(
                            memory.address(output).plus(start * width),
                            inner,
                            source,
                            width,
                            order.iter().map(|&it| it as usize),
                        );
                    }
                }
            })
        });
    }

    /// A merge sort, which ends with some order even if the comparator contradicts itself.
    unsafe fn sort_by_comparing(
        &self,
        order: &mut [u32],
        comparator: &VectorFunction,
        sources: &[Address],
        spare: &mut [u64],
    ) {
        let precedes = |a: u32, b: u32| {
            let mut answer = 0u8;
            let pairs = sources
                .iter()
                .zip(&self.arrays)
                .flat_map(|(source, array)| [a, b].map(|it| source.plus(it as usize * array.2)));
            let arrays: SmallVec<[_; 8]> = pairs.chain([Address::new(&raw mut answer)]).collect();
            // SAFETY: each address is that of one element.
            unsafe { comparator.run(&arrays, 1) };
            answer != 0
        };
        let spare = bytemuck::cast_slice_mut::<u64, u32>(spare);
        for half in std::iter::successors(Some(1), |it| Some(it * 2)).take_while(|&it| it < self.lines.length) {
            for run in order.chunks_mut(2 * half).filter(|run| run.len() > half) {
                spare[..half].copy_from_slice(&run[..half]);
                let (mut left, mut right) = (0, half);
                while left < half {
                    let takes_right = right < run.len() && precedes(run[right], spare[left]);
                    run[left + right - half] = if takes_right { run[right] } else { spare[left] };
                    (left, right) = (left + usize::from(!takes_right), right + usize::from(takes_right));
                }
            }
        }
    }
}

/// Reorders `order` stably by one key, 32 bits at a time.
unsafe fn sort_by_key(
    order: &mut [u32],
    key: &VectorFunction,
    width: usize,
    sources: &[Address],
    [items, spare]: [&mut [u64]; 2],
) {
    for half in 0..width / 4 {
        let arrays: SmallVec<[_; 8]> =
            sources.iter().flat_map(|&it| [it; 2]).chain([Address::new(spare.as_mut_ptr())]).collect();
        // SAFETY: the sources and `spare` each have a line's elements.
        unsafe { key.run(&arrays, order.len()) };
        let keys = bytemuck::cast_slice::<u64, u32>(spare);
        let is_counted = order.len() >= RADIX_LENGTH;
        // Counting is stable by itself; comparing needs the present place as a tie-break.
        for (place, (item, &position)) in items.iter_mut().zip(&*order).enumerate() {
            *item = u64::from(keys[position as usize * (width / 4) + half]) << 32
                | if is_counted { position.into() } else { place as u64 };
        }
        if is_counted {
            let sorted = if order.len() < 4096 {
                radix_sort::<256, 4>(items, spare)
            } else {
                radix_sort::<2048, 3>(items, spare)
            };
            order.iter_mut().zip(sorted).for_each(|(entry, &item)| *entry = item as u32);
        } else {
            items.sort_unstable();
            items.iter_mut().for_each(|item| *item = order[*item as u32 as usize].into());
            order.iter_mut().zip(&*items).for_each(|(entry, &item)| *entry = item as u32);
        }
    }
}

/// Sorts stably by the upper halves, and returns the one of the two arrays that ends up with the items.
fn radix_sort<'a, const BINS: usize, const DIGITS: usize>(
    mut items: &'a mut [u64],
    mut spare: &'a mut [u64],
) -> &'a [u64] {
    let digit = |item: u64, number: usize| (item >> (32 + number as u32 * BINS.ilog2())) as usize % BINS;
    let mut counts = [[0u32; BINS]; DIGITS];
    for &item in &*items {
        counts.iter_mut().enumerate().for_each(|(number, counts)| counts[digit(item, number)] += 1);
    }
    for (number, counts) in counts.iter_mut().enumerate() {
        if counts[digit(items[0], number)] as usize == items.len() {
            continue;
        }
        counts.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
        for &item in &*items {
            let next = &mut counts[digit(item, number)];
            spare[*next as usize] = item;
            *next += 1;
        }
        std::mem::swap(&mut items, &mut spare);
    }
    items
}

/// Writes the elements of `source` at `positions` to `target`, `stride` elements apart.
unsafe fn permute(
    target: Address,
    stride: usize,
    source: Address,
    width: usize,
    positions: impl Iterator<Item = usize>,
) {
    unsafe fn of<T>(target: *mut T, stride: usize, source: *const T, positions: impl Iterator<Item = usize>) {
        // SAFETY: the caller gives valid elements.
        positions
            .enumerate()
            .for_each(|(place, position)| unsafe { target.add(place * stride).write(source.add(position).read()) });
    }
    // SAFETY: as above.
    unsafe {
        match width {
            1 => of::<u8>(target.cast(), stride, source.cast(), positions),
            2 => of::<u16>(target.cast(), stride, source.cast(), positions),
            4 => of::<u32>(target.cast(), stride, source.cast(), positions),
            8 => of::<[u32; 2]>(target.cast(), stride, source.cast(), positions),
            _ => of::<[u64; 2]>(target.cast(), stride, source.cast(), positions),
        }
    }
}

fn refuse_long(lines: Lines) -> Result<(), Unsupported> {
    u32::try_from(lines.length).map(drop).map_err(|_| Unsupported(format!("ordering {} elements", lines.length)))
}

pub(super) struct HostTopK {
    lines: Lines,
    k: usize,
    key: VectorFunction,
    /// The bytes of an element and of its key.
    widths: [usize; 2],
    /// The input, the values and the positions.
    buffers: [Buffer; 3],
}

impl HostTopK {
    pub fn new(
        lines: Lines,
        k: usize,
        key: &Function,
        operation: &Operation,
        set: InstructionSet,
    ) -> Result<Self, Unsupported> {
        refuse_long(lines)?;
        let (widths, buffers) = (
            [key.array_widths()[0], key.result_widths()[0]],
            [operation.inputs[0], operation.outputs[0], operation.outputs[1]],
        );
        Ok(Self { lines, k, key: VectorFunction::new(key, set)?, widths, buffers })
    }

    fn capacity(&self) -> usize {
        2 * self.k + 32
    }

    pub fn scratch_bytes(&self) -> usize {
        KEY_CHUNK * size_of::<u64>() + self.capacity() * size_of::<u128>()
    }

    /// # Safety
    /// As for a routine.
    pub unsafe fn run(&self, memory: &Memory, team: &Team) {
        let ([input, values, positions], length, width) =
            (self.buffers.map(|it| memory.address(it)), self.lines.length, self.widths[0]);
        team.run_ranges(self.lines.count(), 4 * TASK_ELEMENTS / length, |lines| {
            // SAFETY: as the caller promises. The scratch is cut as `scratch_bytes` says, and each task has its own lines.
            with_scratch(self.scratch_bytes(), |keys| unsafe {
                for line in lines {
                    let candidates = keys.plus(KEY_CHUNK * size_of::<u64>()).slice_mut(self.capacity());
                    let (source, mut best) =
                        (input.plus(line * length * width), Best { candidates, count: 0, k: self.k, worst: u64::MAX });
                    for start in (0..length).step_by(KEY_CHUNK) {
                        let count = KEY_CHUNK.min(length - start);
                        self.key.run(&[source.plus(start * width), keys], count);
                        if self.widths[1] == 4 {
                            best.offer(keys.slice::<u32>(count), start)
                        } else {
                            best.offer(keys.slice::<u64>(count), start)
                        }
                    }
                    best.prune();
                    best.candidates[..self.k].sort_unstable();
                    let order = best.candidates[..self.k].iter().map(|&it| it as u32);
                    permute(values.plus(line * self.k * width), 1, source, width, order.clone().map(|it| it as usize));
                    positions
                        .plus(line * self.k * 4)
                        .slice_mut::<u32>(self.k)
                        .iter_mut()
                        .zip(order)
                        .for_each(|(out, it)| *out = it);
                }
            })
        });
    }
}

/// The least keys so far, each above its position, and some that may no longer be among them.
struct Best<'a> {
    candidates: &'a mut [u128],
    count: usize,
    k: usize,
    /// No key above this can be among the least.
    worst: u64,
}

impl Best<'_> {
    fn offer<T: Copy + Ord + Into<u64> + TryFrom<u64>>(&mut self, keys: &[T], start: usize) {
        for (number, group) in keys.chunks(16).enumerate() {
            if T::try_from(self.worst).is_ok_and(|worst| !group.iter().fold(false, |any, &key| any | (key <= worst))) {
                continue;
            }
            for (position, &key) in (start + 16 * number..).zip(group) {
                self.candidates[self.count] = u128::from(key.into()) << 32 | position as u128;
                self.count += usize::from(key.into() <= self.worst);
            }
            if self.count + 16 > self.candidates.len() {
                self.prune();
            }
        }
    }

    fn prune(&mut self) {
        self.worst = (*self.candidates[..self.count].select_nth_unstable(self.k - 1).1 >> 32) as u64;
        self.count = self.k;
    }
}
