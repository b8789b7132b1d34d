//! Complex arithmetic in terms of real nodes.
//!
//! All but sums and products is computed in `f64`, which keeps `c64` clear of overflow and cancellation. The inverse
//! functions follow Kahan, "Branch Cuts for Complex Elementary Functions" (1987).

use std::f64::consts::LN_2;

use hlo_ir::UnaryOp::{Abs, Asinh, Cos, Cosh, Exp, Expm1, Log, Log1p, Sin, Sinh, Sqrt, Tan};
use hlo_ir::{BinaryOp, Direction, UnaryOp};

use super::{Value, carrier_of};
use crate::kernel::graph::Graph;
use crate::kernel::{Carrier, NodeId};

/// The real and the imaginary part.
type Pair = [NodeId; 2];

fn pair(a: Value) -> Pair {
    [a.re, a.im.expect("the value is complex")]
}

impl Graph {
    pub(super) fn complex_unary(&mut self, op: UnaryOp, a: Value) -> Option<Value> {
        let z = pair(a).map(|part| self.convert(part, Carrier::F64));
        let result = match op {
            UnaryOp::Real | UnaryOp::Imag => {
                return Some(Value::real(a.ty.real_part(), pair(a)[usize::from(op == UnaryOp::Imag)]));
            }
            UnaryOp::Abs => {
                let size = self.hypot(z);
                return Some(self.element(size, a.ty.real_part()));
            }
            UnaryOp::Negate => pair(a).map(|part| self.negate(part)),
            UnaryOp::Sign => {
                let size = self.hypot(z);
                let (unit, is_zero) = (z.map(|part| self.divide(part, size)), self.is(size, 0.0));
                self.pick(is_zero, z, unit)
            }
            UnaryOp::Exp => self.complex_exp(z),
            UnaryOp::Expm1 => self.complex_expm1(z),
            UnaryOp::Log => self.complex_log(z),
            UnaryOp::Log1p => self.complex_log1p(z),
            UnaryOp::Sqrt => self.complex_sqrt(z),
            UnaryOp::Rsqrt => {
                let (root, one) = (self.complex_sqrt(z), self.real_pair(z[0], 1.0));
                self.complex_divide(one, root)
            }
            UnaryOp::Cbrt => {
                let third = self.real_pair(z[0], 1.0 / 3.0);
                self.complex_power(z, third)
            }
            UnaryOp::Logistic => {
                let negated = z.map(|part| self.negate(part));
                let ([re, im], one) = (self.complex_exp(negated), self.real_pair(z[0], 1.0));
                let sum = [self.add(re, one[0]), im];
                self.complex_divide(one, sum)
            }
            UnaryOp::Sinh => self.hyperbolic(z, Sinh, Cosh),
            UnaryOp::Cosh => self.hyperbolic(z, Cosh, Sinh),
            UnaryOp::Tanh => self.complex_tanh(z),
            UnaryOp::Sin => self.rotated(z, |graph, z| graph.hyperbolic(z, Sinh, Cosh)),
            UnaryOp::Cos => {
                let turned = [self.negate(z[1]), z[0]];
                self.hyperbolic(turned, Cosh, Sinh)
            }
            UnaryOp::Tan => self.rotated(z, Self::complex_tanh),
            UnaryOp::Asin => self.complex_asin(z),
            UnaryOp::Asinh => self.rotated(z, Self::complex_asin),
            UnaryOp::Acos => self.complex_acos(z),
            UnaryOp::Acosh => {
                let [re, im] = self.complex_acos(z);
                [self.unary(Abs, im), self.copy_sign(re, z[1])]
            }
            UnaryOp::Atanh => {
                let negated = z.map(|part| self.negate(part));
                let (up, down) = (self.complex_log1p(z), self.complex_log1p(negated));
                [0, 1].map(|part| {
                    let difference = self.subtract(up[part], down[part]);
                    self.times(difference, 0.5)
                })
            }
            _ => return None,
        };
        Some(Value::from_parts(a.ty, |part| self.convert(result[part], carrier_of(a.ty))))
    }

    pub(super) fn complex_binary(&mut self, op: BinaryOp, a: Value, b: Value) -> Option<Value> {
        let [z, w] = [a, b].map(|value| pair(value).map(|part| self.convert(part, Carrier::F64)));
        let result = match op {
            BinaryOp::Add | BinaryOp::Subtract => [0, 1].map(|part| self.binary(op, pair(a)[part], pair(b)[part])),
            BinaryOp::Multiply => self.complex_multiply(pair(a), pair(b)),
            BinaryOp::Divide => self.complex_divide(z, w),
            BinaryOp::Power => self.complex_power(z, w),
            BinaryOp::Atan2 => self.complex_atan2(z, w),
            BinaryOp::Maximum | BinaryOp::Minimum => {
                let direction = if op == BinaryOp::Maximum { Direction::Ge } else { Direction::Le };
                let first = self.complex_compare(direction, a, b);
                self.pick(first, pair(a), pair(b))
            }
            _ => return None,
        };
        Some(Value::from_parts(a.ty, |part| self.convert(result[part], carrier_of(a.ty))))
    }

    /// Orders by the real part first.
    pub(super) fn complex_compare(&mut self, direction: Direction, a: Value, b: Value) -> NodeId {
        let [re, im] = [0, 1].map(|part| self.compare(direction, pair(a)[part], pair(b)[part]));
        let tied = self.compare(Direction::Eq, a.re, b.re);
        self.select(tied, im, re)
    }

    fn complex_multiply(&mut self, [a, b]: Pair, [c, d]: Pair) -> Pair {
        let [ac, bd, ad, bc] = [(a, c), (b, d), (a, d), (b, c)].map(|(x, y)| self.multiply(x, y));
        [self.subtract(ac, bd), self.add(ad, bc)]
    }

    /// Smith's method, with C's answers for a zero or an infinite divisor.
    fn complex_divide(&mut self, [a, b]: Pair, [c, d]: Pair) -> Pair {
        let (size_c, size_d) = (self.unary(Abs, c), self.unary(Abs, d));
        let turn = self.compare(Direction::Lt, size_c, size_d);
        let (minus_a, minus_c) = (self.negate(a), self.negate(c));
        let ([p, q], [large, small]) = (self.pick(turn, [b, minus_a], [a, b]), self.pick(turn, [d, minus_c], [c, d]));
        let (ratio, size) = (self.divide(small, large), self.unary(Abs, large));
        let (is_zero, is_infinite) = (self.is(size, 0.0), self.is(size, f64::INFINITY));
        let (degenerate, zero) = (self.or(is_zero, is_infinite), self.float(a, 0.0));
        let ratio = self.select(degenerate, zero, ratio);
        let [small_ratio, p_ratio, q_ratio] = [small, p, q].map(|part| {
            let product = self.multiply(part, ratio);
            self.select(degenerate, zero, product)
        });
        let divisor = self.add(large, small_ratio);
        [self.add(p, q_ratio), self.subtract(q, p_ratio)].map(|part| self.divide(part, divisor))
    }

    fn complex_exp(&mut self, [x, y]: Pair) -> Pair {
        // In two halves, so that a small sine or cosine can still bring an overflowing factor back.
        let (half, whole) = (self.times(x, 0.5), self.unary(Exp, x));
        let (root, overflows, vanishes) = (self.unary(Exp, half), self.is(whole, f64::INFINITY), self.is(whole, 0.0));
        let [re, im] = [Cos, Sin].map(|op| {
            let factor = self.unary(op, y);
            let (direct, halfway) = (self.multiply(whole, factor), self.multiply(root, factor));
            let stepwise = self.multiply(halfway, root);
            let product = self.select(overflows, stepwise, direct);
            self.select(vanishes, whole, product)
        });
        let is_real = self.is(y, 0.0);
        [re, self.select(is_real, y, im)]
    }

    fn complex_expm1(&mut self, [x, y]: Pair) -> Pair {
        let (grown, cosine, half) = (self.unary(Expm1, x), self.unary(Cos, y), self.times(y, 0.5));
        let sine = self.unary(Sin, half);
        let (first, square) = (self.multiply(grown, cosine), self.multiply(sine, sine));
        let second = self.times(square, 2.0);
        [self.subtract(first, second), self.complex_exp([x, y])[1]]
    }

    fn complex_log(&mut self, z: Pair) -> Pair {
        let [large, ratio_squared] = self.larger_and_ratio_squared(z);
        let (coarse, fine) = (self.unary(Log, large), self.unary(Log1p, ratio_squared));
        let fine = self.times(fine, 0.5);
        [self.add(coarse, fine), self.binary(BinaryOp::Atan2, z[1], z[0])]
    }

    fn complex_log1p(&mut self, [x, y]: Pair) -> Pair {
        let [one, two] = [1.0, 2.0].map(|value| self.float(x, value));
        let (shifted, size) = (self.add(x, one), self.hypot([x, y]));
        let [far, im] = self.complex_log([shifted, y]);
        let (sum, y_squared) = (self.add(x, two), self.multiply(y, y));
        let product = self.multiply(x, sum);
        let excess = self.add(product, y_squared);
        let twice = self.unary(Log1p, excess);
        let (near, is_near) = (self.times(twice, 0.5), self.compare_with(Direction::Lt, size, 0.5));
        [self.select(is_near, near, far), im]
    }

    fn complex_sqrt(&mut self, [x, y]: Pair) -> Pair {
        let (size_x, size_y) = (self.unary(Abs, x), self.unary(Abs, y));
        // A quarter of a huge number cannot overflow below, and a tiny one is raised clear of the subnormals.
        let largest = self.binary(BinaryOp::Maximum, size_x, size_y);
        let is_large = self.compare_with(Direction::Gt, largest, 1.0);
        let [down, up] = [[0.25, 2.0], [2f64.powi(108), 2f64.powi(-54)]].map(|it| it.map(|value| self.float(x, value)));
        let [scale, unscale] = self.pick(is_large, down, up);
        let scaled = [size_x, size_y].map(|part| self.multiply(part, scale));
        let size = self.hypot(scaled);
        let sum = self.add(scaled[0], size);
        let mean = self.times(sum, 0.5);
        let root = self.unary(Sqrt, mean);
        let large = self.multiply(root, unscale);
        let twice = self.times(large, 2.0);
        let (quotient, is_zero, is_infinite) =
            (self.divide(size_y, twice), self.is(large, 0.0), self.is(size_y, f64::INFINITY));
        let small = self.select(is_zero, large, quotient);
        let is_negative = self.compare_with(Direction::Lt, x, 0.0);
        let finite = self.pick(is_negative, [small, large], [large, small]);
        let [re, im] = self.pick(is_infinite, [size_y, size_y], finite);
        [re, self.copy_sign(im, y)]
    }

    fn complex_power(&mut self, z: Pair, w: Pair) -> Pair {
        let logarithm = self.complex_log(z);
        let exponent = self.complex_multiply(logarithm, w);
        let (general, one, zero) = (self.complex_exp(exponent), self.real_pair(z[0], 1.0), self.real_pair(z[0], 0.0));
        let (base_size, exponent_size) = (self.hypot(z), self.hypot(w));
        let (base_zero, grows) = (self.is(base_size, 0.0), self.compare_with(Direction::Gt, w[0], 0.0));
        let (vanishes, is_one) = (self.and(base_zero, grows), self.is(exponent_size, 0.0));
        let power = self.pick(vanishes, zero, general);
        self.pick(is_one, one, power)
    }

    /// `-i log((x + iy) / sqrt(x^2 + y^2))`.
    fn complex_atan2(&mut self, y: Pair, x: Pair) -> Pair {
        let (x_squared, y_squared) = (self.complex_multiply(x, x), self.complex_multiply(y, y));
        let sum = [0, 1].map(|part| self.add(x_squared[part], y_squared[part]));
        let (point, size) = ([self.subtract(x[0], y[1]), self.add(x[1], y[0])], self.complex_sqrt(sum));
        let unit = self.complex_divide(point, size);
        let [re, im] = self.complex_log(unit);
        [im, self.negate(re)]
    }

    /// `first(x) cos y + i second(x) sin y`, where an exact zero beats an infinite factor.
    fn hyperbolic(&mut self, [x, y]: Pair, first: UnaryOp, second: UnaryOp) -> Pair {
        [(first, Cos), (second, Sin)].map(|(of_x, of_y)| {
            let (a, b) = (self.unary(of_x, x), self.unary(of_y, y));
            let (product, a_zero, b_zero) = (self.multiply(a, b), self.is(a, 0.0), self.is(b, 0.0));
            let (undefined, has_zero) = (self.compare(Direction::Ne, product, product), self.or(a_zero, b_zero));
            let (rescued, zero) = (self.and(undefined, has_zero), self.float(x, 0.0));
            self.select(rescued, zero, product)
        })
    }

    fn complex_tanh(&mut self, [x, y]: Pair) -> Pair {
        let (tangent, sine, cosine, one) =
            (self.unary(Tan, y), self.unary(Sinh, x), self.unary(Cosh, x), self.float(x, 1.0));
        let tangent_squared = self.multiply(tangent, tangent);
        let secant_squared = self.add(one, tangent_squared);
        let scaled = self.multiply(secant_squared, sine);
        let (numerator, square) = (self.multiply(scaled, cosine), self.multiply(scaled, sine));
        let divisor = self.add(one, square);
        let [re, im] = [numerator, tangent].map(|part| self.divide(part, divisor));
        let size = self.unary(Abs, x);
        let (saturated, sign) = (self.compare_with(Direction::Gt, size, 20.0), self.copy_sign(one, x));
        let (is_infinite, zero) = (self.is(size, f64::INFINITY), self.float(x, 0.0));
        [self.select(saturated, sign, re), self.select(is_infinite, zero, im)]
    }

    fn complex_asin(&mut self, z: Pair) -> Pair {
        let ([p, q], [r, s]) = self.roots_about_one(z);
        let [pr, qs, ps, qr] = [(p, r), (q, s), (p, s), (q, r)].map(|(a, b)| self.multiply(a, b));
        let (cosine, sine) = (self.subtract(pr, qs), self.subtract(ps, qr));
        let near = [self.binary(BinaryOp::Atan2, z[0], cosine), self.unary(Asinh, sine)];
        let (is_far, height, size_y) = self.far_from_origin(z);
        let far = [self.binary(BinaryOp::Atan2, z[0], size_y), height];
        self.pick(is_far, far, near)
    }

    fn complex_acos(&mut self, z: Pair) -> Pair {
        let ([p, _], [r, _]) = self.roots_about_one(z);
        let (half, (is_far, _, size_y)) = (self.binary(BinaryOp::Atan2, p, r), self.far_from_origin(z));
        let (near, far) = (self.times(half, 2.0), self.binary(BinaryOp::Atan2, size_y, z[0]));
        let [_, height] = self.complex_asin(z);
        [self.select(is_far, far, near), self.negate(height)]
    }

    /// `sqrt(1 - z)` and `sqrt(1 + z)`.
    fn roots_about_one(&mut self, [x, y]: Pair) -> (Pair, Pair) {
        let one = self.float(x, 1.0);
        let (below, above) = ([self.subtract(one, x), self.negate(y)], [self.add(one, x), y]);
        (self.complex_sqrt(below), self.complex_sqrt(above))
    }

    /// Whether `z` dwarfs 1, the imaginary part that its arcsine then has, and the size of its own.
    fn far_from_origin(&mut self, z: Pair) -> (NodeId, NodeId, NodeId) {
        let ([logarithm, _], doubling) = (self.complex_log(z), self.float(z[0], LN_2));
        let height = self.add(logarithm, doubling);
        (self.compare_with(Direction::Gt, logarithm, 40.0), self.copy_sign(height, z[1]), self.unary(Abs, z[1]))
    }

    /// `-i f(iz)`, which turns a hyperbolic function into its circular twin and back.
    fn rotated(&mut self, [x, y]: Pair, function: impl FnOnce(&mut Self, Pair) -> Pair) -> Pair {
        let turned = [self.negate(y), x];
        let [re, im] = function(self, turned);
        [im, self.negate(re)]
    }

    fn hypot(&mut self, z: Pair) -> NodeId {
        let ([large, ratio_squared], one) = (self.larger_and_ratio_squared(z), self.float(z[0], 1.0));
        let sum = self.add(one, ratio_squared);
        let factor = self.unary(Sqrt, sum);
        self.multiply(large, factor)
    }

    /// The larger size of the two parts, and the square of the smaller over it. An infinity beats a NaN.
    fn larger_and_ratio_squared(&mut self, z: Pair) -> Pair {
        let [a, b] = z.map(|part| self.unary(Abs, part));
        let (large, small) = (self.binary(BinaryOp::Maximum, a, b), self.binary(BinaryOp::Minimum, a, b));
        let (ratio, infinity, zero) = (self.divide(small, large), self.float(a, f64::INFINITY), self.float(a, 0.0));
        let (square, is_zero) = (self.multiply(ratio, ratio), self.is(large, 0.0));
        let [a_infinite, b_infinite] = [a, b].map(|part| self.is(part, f64::INFINITY));
        let (square, is_infinite) = (self.select(is_zero, zero, square), self.or(a_infinite, b_infinite));
        self.pick(is_infinite, [infinity, zero], [large, square])
    }

    fn copy_sign(&mut self, size: NodeId, sign: NodeId) -> NodeId {
        let (size, sign) = (self.unary(Abs, size), self.reinterpret(sign, Carrier::S64));
        let (is_negative, negated) = (self.compare_with(Direction::Lt, sign, 0.0), self.negate(size));
        self.select(is_negative, negated, size)
    }

    fn is(&mut self, a: NodeId, value: f64) -> NodeId {
        self.compare_with(Direction::Eq, a, value)
    }

    fn times(&mut self, a: NodeId, factor: f64) -> NodeId {
        let factor = self.float(a, factor);
        self.multiply(a, factor)
    }

    fn real_pair(&mut self, like: NodeId, value: f64) -> Pair {
        [self.float(like, value), self.float(like, 0.0)]
    }

    fn pick(&mut self, condition: NodeId, a: Pair, b: Pair) -> Pair {
        [0, 1].map(|part| self.select(condition, a[part], b[part]))
    }
}
