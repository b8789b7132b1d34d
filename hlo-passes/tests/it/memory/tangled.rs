//! Random programs that pass a few arrays of one shape through as many updates, loops and branches as they can.

use std::fmt::Write;

use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg32;

const PRELUDE: &str = "
sum { a = s32[] parameter(0)  b = s32[] parameter(1)  ROOT c = s32[] add(a, b) }
in_step { a = s32[4] parameter(0)  b = s32[4] parameter(1)  c = s32[4] xor(a, b)  ROOT d = s32[4] add(c, a) }
crosswise {
  a = s32[4] parameter(0)  b = s32[4] parameter(1)  c = s32[4] reverse(b), dimensions={0}
  ROOT d = s32[4] subtract(a, c)
}
both {
  a = s32[4] parameter(0)  b = s32[4] parameter(1)  c = s32[4] add(a, b)  d = s32[4] subtract(a, b)
  ROOT e = (s32[4], s32[4]) tuple(c, d)
}
shift {
  a = s32[4] parameter(0)  one = s32[] constant(1)  c = s32[2] slice(a), slice={[0:2]}
  ROOT d = s32[4] dynamic-update-slice(a, c, one)
}
accumulate {
  a = s32[4] parameter(0)  b = s32[4] parameter(1)  one = s32[] constant(1)
  old = s32[2] dynamic-slice(a, one), dynamic_slice_sizes={2}  c = s32[2] slice(b), slice={[0:2]}
  new = s32[2] add(old, c)  ROOT d = s32[4] dynamic-update-slice(a, new, one)
}
";

/// The text of a module with three `s32[4]` parameters.
pub fn program(seed: u64) -> String {
    let mut writer = Writer { random: Pcg32::seed_from_u64(seed), finished: PRELUDE.into(), names: 0 };
    let mut body = Body { text: String::new(), arrays: Vec::new() };
    for number in 0..3 {
        writer.array(&mut body, format!("parameter({number})"));
    }
    writer.fill(&mut body, 3);
    let results = writer.pick(&body, 3).join(", ");
    let donation = ["", "input_output_alias={ {0}: (0, {}), {2}: (1, {}) }", "buffer_donor={ (0, {}), (2, {}) }"];
    let donation = donation.choose(&mut writer.random).unwrap();
    let header = format!("HloModule tangled{}{donation}", if donation.is_empty() { "" } else { ", " });
    format!("{header}\n{}ENTRY main {{\n{}ROOT out = {} tuple({results})\n}}", writer.finished, body.text, arrays(3))
}

struct Writer {
    random: Pcg32,
    finished: String,
    names: usize,
}

struct Body {
    text: String,
    arrays: Vec<String>,
}

fn arrays(count: usize) -> String {
    format!("({})", vec!["s32[4]"; count].join(", "))
}

impl Writer {
    fn emit(&mut self, body: &mut Body, text: String) -> String {
        self.names += 1;
        writeln!(body.text, "  v{} = {text}", self.names).unwrap();
        format!("v{}", self.names)
    }

    fn array(&mut self, body: &mut Body, text: String) {
        let name = self.emit(body, format!("s32[4] {text}"));
        body.arrays.push(name);
    }

    fn unpack(&mut self, body: &mut Body, tuple: &str, count: usize) {
        (0..count).for_each(|index| self.array(body, format!("get-tuple-element({tuple}), index={index}")));
    }

    /// Recent arrays are the likeliest, so that chains form.
    fn pick(&mut self, body: &Body, count: usize) -> Vec<String> {
        let mut one = || {
            let reach = if self.random.random_bool(0.5) { body.arrays.len().min(3) } else { body.arrays.len() };
            body.arrays[body.arrays.len() - 1 - self.random.random_range(0..reach)].clone()
        };
        (0..count).map(|_| one()).collect()
    }

    fn tuple(&mut self, body: &mut Body, count: usize) -> String {
        let elements = self.pick(body, count).join(", ");
        self.emit(body, format!("{} tuple({elements})", arrays(count)))
    }

    fn fill(&mut self, body: &mut Body, depth: usize) {
        for _ in 0..self.random.random_range(0..=2 * depth + 3) {
            let [a, b] = self.pick(body, 2).try_into().unwrap();
            let fusion = |name: &str| format!("fusion({a}, {b}), kind=kLoop, calls={name}");
            match self.random.random_range(0..if depth == 0 { 13 } else { 18 }) {
                0 => self.array(body, format!("constant({{1, 2, 3, {}}})", self.names)),
                1 => self.array(body, format!("add({a}, {b})")),
                2 => self.array(body, format!("reverse({a}), dimensions={{0}}")),
                3 => self.array(body, fusion("in_step")),
                4 => self.array(body, fusion("crosswise")),
                5 => self.array(body, fusion("accumulate")),
                6 => self.array(body, format!("fusion({a}), kind=kLoop, calls=shift")),
                7 => {
                    let pair = self.emit(body, format!("{} {}", arrays(2), fusion("both")));
                    self.unpack(body, &pair, 2);
                }
                8 => {
                    let pair = self.tuple(body, 2);
                    let pair = self.emit(body, format!("{} opt-barrier({pair})", arrays(2)));
                    self.unpack(body, &pair, 2);
                }
                9 => {
                    let start = self.emit(body, format!("s32[4] all-reduce-start({a}), to_apply=sum"));
                    self.array(body, format!("negate({a})"));
                    self.array(body, format!("all-reduce-done({start})"));
                }
                10 => {
                    let square = self.emit(body, format!("s32[2,2] bitcast({a})"));
                    self.array(body, format!("bitcast({square})"));
                }
                11 | 12 => {
                    let part = self.emit(body, format!("s32[2] slice({b}), slice={{[1:3]}}"));
                    let start = self.emit(body, "s32[] constant(2)".into());
                    self.array(body, format!("dynamic-update-slice({a}, {part}, {start})"));
                }
                13 | 14 => self.add_loop(body, depth - 1),
                15 => {
                    let (operand, callee) = (self.tuple(body, 3), self.function(3, 2, depth - 1));
                    for _ in 0..self.random.random_range(1..3) {
                        let pair = self.emit(body, format!("{} call({operand}), to_apply={callee}", arrays(2)));
                        self.unpack(body, &pair, 2);
                    }
                }
                _ => self.add_conditional(body, &a, depth - 1),
            }
        }
    }

    fn function(&mut self, inputs: usize, outputs: usize, depth: usize) -> String {
        let mut body = Body { text: String::new(), arrays: Vec::new() };
        let parameter = self.emit(&mut body, format!("{} parameter(0)", arrays(inputs)));
        self.unpack(&mut body, &parameter, inputs);
        self.fill(&mut body, depth);
        let name = self.tuple(&mut body, outputs);
        writeln!(self.finished, "f_{name} {{\n{}}}", body.text).unwrap();
        format!("f_{name}")
    }

    fn add_conditional(&mut self, body: &mut Body, selector: &str, depth: usize) {
        let first = self.emit(body, format!("s32[1] slice({selector}), slice={{[3:4]}}"));
        let first = self.emit(body, format!("s32[] reshape({first})"));
        let one = self.emit(body, "s32[] constant(1)".into());
        let index = self.emit(body, format!("s32[] and({first}, {one})"));
        let left = self.tuple(body, 2);
        let right = if self.random.random_bool(0.5) { left.clone() } else { self.tuple(body, 2) };
        let branches = [self.function(2, 2, depth), self.function(2, 2, depth)].join(", ");
        let text = format!("{} conditional({index}, {left}, {right}), branch_computations={{{branches}}}", arrays(2));
        let pair = self.emit(body, text);
        self.unpack(body, &pair, 2);
    }

    fn add_loop(&mut self, body: &mut Body, depth: usize) {
        let state = "(s32[4], s32[4], s32[4], s32[])";
        let mut step = Body { text: String::new(), arrays: Vec::new() };
        let parameter = self.emit(&mut step, format!("{state} parameter(0)"));
        self.unpack(&mut step, &parameter, 3);
        self.fill(&mut step, depth);
        let next = self.pick(&step, 3).join(", ");
        let counter = format!("i = s32[] get-tuple-element({parameter}), index=3  n = s32[] constant");
        let text = format!(
            "step_{parameter} {{\n{}  {counter}(1)  j = s32[] add(i, n)  ROOT r = {state} tuple({next}, j)\n}}\n\
             more_{parameter} {{ {parameter} = {state} parameter(0)  {counter}(3)  \
             ROOT r = pred[] compare(i, n), direction=LT }}\n",
            step.text
        );
        self.finished.push_str(&text);
        let (zero, first) = (self.emit(body, "s32[] constant(0)".into()), self.pick(body, 3).join(", "));
        let first = self.emit(body, format!("{state} tuple({first}, {zero})"));
        let last =
            self.emit(body, format!("{state} while({first}), condition=more_{parameter}, body=step_{parameter}"));
        self.unpack(body, &last, 3);
    }
}
