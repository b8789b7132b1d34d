//! Programs that are compiled to fit a limit.

use gpu_runtime::{Executable, LoadOptions};
use hlo_analysis::BufferAssignment;
use hlo_analysis::testing::{Family, ProgramOptions, RandomProgram};
use hlo_ir::{ArrayShape, ElementType, Literal, Module, parse_module};
use hlo_passes::{CompileOptions, PassError, compile};

fn within(module: &Module, limit_bytes: Option<usize>) -> Result<Module, PassError> {
    let (mut module, mut options) = (module.clone(), CompileOptions::default());
    (options.memory_limit_bytes, options.verify_each) = (limit_bytes, true);
    compile(&mut module, &options).map(|_| module)
}

fn run(module: &Module, arguments: &[Vec<Literal>]) -> Vec<Literal> {
    Executable::load(module, &LoadOptions::default()).unwrap().run(arguments).unwrap()
}

#[test]
fn activations_are_computed_again_for_the_backward_pass() {
    const LAYERS: usize = 16;
    const ACTIVATION_BYTES: usize = 256 * 16 * 4;
    let dot = |a: String| format!("f32[256,16] dot({a}, w), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}");
    let mut text = "ENTRY main { h0 = f32[256,16] parameter(0)  w = f32[16,16] parameter(1)\n".to_owned();
    for layer in 1..=LAYERS {
        text += &format!("z{layer} = {}\n h{layer} = f32[256,16] tanh(z{layer})\n", dot(format!("h{}", layer - 1)));
    }
    text += &format!("g{LAYERS} = f32[256,16] negate(h{LAYERS})\n");
    for layer in (0..LAYERS).rev() {
        text += &format!(
            "b{layer} = {}\n g{layer} = f32[256,16] add(b{layer}, h{layer})\n",
            dot(format!("g{}", layer + 1))
        );
    }
    let module = parse_module(&(text + "}")).unwrap();
    let array =
        |dims: [usize; 2]| Literal::from_fn(ArrayShape::new(ElementType::F32, dims), |at| (at % 7) as f64 / 9.0 - 0.3);
    let arguments = [vec![array([256, 16]), array([16, 16])]];

    let (plain, lean) = (within(&module, None).unwrap(), within(&module, Some(10 * ACTIVATION_BYTES)).unwrap());
    let [plain_bytes, lean_bytes] = [&plain, &lean].map(|it| BufferAssignment::new(it).unwrap().arena_bytes());
    assert!(
        plain_bytes >= 14 * ACTIVATION_BYTES && lean_bytes <= 8 * ACTIVATION_BYTES,
        "{plain_bytes} and {lean_bytes}"
    );
    assert_eq!(run(&lean, &arguments), run(&plain, &arguments));
    assert!(matches!(within(&module, Some(ACTIVATION_BYTES)), Err(PassError::MemoryLimit { .. })));
}

#[test]
fn random_programs_keep_their_results_in_the_least_memory_that_can_be_reached() {
    use Family::{Control, Dot, Elementwise, Indexing, Reduction, Sort};
    let families = vec![Dot, Dot, Elementwise, Elementwise, Reduction, Indexing, Sort, Control];
    let options = ProgramOptions {
        steps: 40,
        families,
        element_types: vec![ElementType::F32],
        zero_sizes: false,
        ..Default::default()
    };
    let mut lowered = 0;
    for seed in 0..300 {
        let program = RandomProgram::new(seed, &options);
        let needed_bytes = match within(&program.module, Some(0)) {
            Err(PassError::MemoryLimit { needed_bytes, .. }) => needed_bytes,
            other => panic!("seed {seed}: {:?}", other.err()),
        };
        // A higher limit is approached in smaller steps, which may end elsewhere.
        let Ok(lean) = within(&program.module, Some(needed_bytes)) else { continue };
        program.check(&run(&lean, &program.arguments)).unwrap();
        lowered += usize::from(lean.to_text() != within(&program.module, None).unwrap().to_text());
    }
    assert!(lowered >= 10, "only {lowered} programs were changed");
}
