//! Where a run's arguments come from: array files, a snapshot, or a seed.

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use hlo_analysis::Arrangement;
use hlo_ir::{ArrayShape, Instruction, Literal, Module, ModuleFile, Shape};

use crate::arrays::{self, StoredArray};

/// The source of the arguments. Without either flag it is the snapshot, or else the seed 0.
#[derive(Args, Default)]
#[command(about = None, long_about = None)]
pub struct ArgumentFlags {
    /// Take arguments from this .npy, .npz or .safetensors file; may be repeated
    #[arg(short = 'a', long = "arguments", value_name = "FILE", conflicts_with = "seed", help_heading = "Data")]
    files: Vec<PathBuf>,
    /// Make up arguments from this seed [default: a snapshot's own arguments, or else 0]
    #[arg(long, help_heading = "Data")]
    seed: Option<u64>,
}

impl ArgumentFlags {
    /// Whether the arguments are those of the snapshot, so that its result holds too.
    pub fn are_stored(&self, file: &ModuleFile) -> bool {
        self.files.is_empty() && self.seed.is_none() && file.arguments.is_some()
    }

    /// Each device's arguments.
    pub fn load(&self, file: &ModuleFile, arrangement: &Arrangement) -> Result<Vec<Vec<Literal>>> {
        let arguments = match &file.arguments {
            Some(stored) if self.are_stored(file) => stored.clone(),
            _ if self.files.is_empty() => arrangement.seeded_arguments(self.seed.unwrap_or(0))?,
            _ => self.read_files(&file.module, arrangement)?,
        };
        Ok(arrangement.split(&arguments)?)
    }

    fn read_files(&self, module: &Module, arrangement: &Arrangement) -> Result<Vec<Literal>> {
        let mut supply = Supply::default();
        for path in &self.files {
            arrays::read(path)?.into_iter().try_for_each(|(name, array)| supply.add(name, array))?;
        }
        supply.unnamed.reverse();
        let entry = module.entry();
        let argument = |&parameter| supply.argument(&entry[parameter], arrangement);
        let arguments = entry.parameters().iter().map(argument).collect::<Result<_>>()?;
        if let Some(name) = supply.named.keys().min() {
            bail!("no parameter takes the array `{name}`");
        }
        ensure!(supply.unnamed.is_empty(), "there are more .npy files than the module has parameters for");
        Ok(arguments)
    }
}

/// The arrays that no parameter has taken yet.
#[derive(Default)]
struct Supply {
    named: HashMap<String, StoredArray>,
    unnamed: Vec<StoredArray>,
    taken: usize,
}

impl Supply {
    fn add(&mut self, name: Option<String>, array: StoredArray) -> Result<()> {
        match name {
            Some(name) => ensure!(self.named.insert(name.clone(), array).is_none(), "two arrays are called `{name}`"),
            None => self.unnamed.push(array),
        }
        Ok(())
    }

    /// One array for each array in the parameter. Where there are several devices, a leading dimension counts them.
    fn argument(&mut self, parameter: &Instruction, arrangement: &Arrangement) -> Result<Literal> {
        let device_count = arrangement.device_count();
        let mut leaves = vec![Vec::new(); device_count.unwrap_or(1)];
        for shape in parameter.shape().leaves() {
            let parts = match shape {
                Shape::Array(shape) => self.take(parameter, shape, device_count)?,
                _ => vec![Literal::zeroed(shape.clone()); leaves.len()],
            };
            leaves.iter_mut().zip(parts).for_each(|(leaves, part)| leaves.push(part));
        }
        let nest = |leaves: Vec<_>| Literal::from_leaves(parameter.shape(), &mut leaves.into_iter());
        Ok(arrangement.join(leaves.into_iter().filter_map(nest).collect()))
    }

    fn take(&mut self, parameter: &Instruction, shape: &ArrayShape, devices: Option<usize>) -> Result<Vec<Literal>> {
        let name = parameter.name();
        let numbered = format!("arr_{}", self.taken);
        let mut names = vec![numbered.as_str(), &numbered["arr_".len()..]];
        if !parameter.shape().is_tuple() {
            // Exporters add a number to the name in the user's source, which the metadata keeps as it was.
            let stem = name.rsplit_once('.').filter(|it| it.1.parse::<u64>().is_ok()).map(|it| it.0);
            names.extend([Some(name), parameter.metadata().map(|it| &*it.op_name), stem].into_iter().flatten());
        }
        self.taken += 1;
        let array = names.iter().find_map(|&name| self.named.remove(name)).or_else(|| self.unnamed.pop());
        let array = array.with_context(|| format!("no array is given for `{name}` ({numbered}), which is {shape}"))?;
        array.into_literals(shape, devices).with_context(|| format!("the array for `{name}`"))
    }
}
