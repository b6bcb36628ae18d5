//! Random ONNX models that work out their own shapes, as exporters write them.

use abreast::Tensor;
use fastrand::Rng;

use crate::text_model::{graph, node, nodes};

/// The features of a token, and the channels of an image.
pub const WIDTH: usize = 8;

/// Each step makes `$y` from `$x`, and perhaps from `$z`, another value of the same kind. `$w` is a square matrix, `$b` a
/// vector and `$t` a table of 200 rows. Any other name with a `$` is the step's own.
const SEQUENCE_STEPS: &[&str] = &[
    "$p = MatMul $x $w; $s = Add $p $b; $y = Tanh $s",
    "$p = MatMul $x $w; $s = Add $p $x; $y = LayerNormalization $s $b $b",
    // Attention over two heads, with a causal mask.
    "$s = Shape $x; $n = Gather $s #0; $l = Gather $s #1; $n1 = Unsqueeze $n [0]; $l1 = Unsqueeze $l [0]; \
     $to = Concat $n1 $l1 [2] [-1] axis=0; $q = Reshape $x $to; $qt = Transpose $q perm=0,2,1,3; \
     $k = Reshape $z [0,0,2,4]; $kt = Transpose $k perm=0,2,3,1; $v = Transpose $k perm=0,2,1,3; $sc = MatMul $qt $kt; \
     $zs = Shape $z; $m = Gather $zs #1; $rows = Range #0 $l #1; $columns = Range #0 $m #1; $r1 = Unsqueeze $rows [1]; \
     $ok = LessOrEqual $columns $r1; $mask = Where $ok #0.0 #-100.0; $ms = Add $sc $mask; $a = Softmax $ms; \
     $o = MatMul $a $v; $ot = Transpose $o perm=0,2,1,3; $y = Reshape $ot $s",
    "$y = Attention $x $z $z q_num_heads=2 kv_num_heads=2 is_causal=1",
    // Positions, by a slice and by a lookup that starts after another sequence.
    "$l = Shape $x start=1 end=2; $rows = Slice $t [0] $l; $y = Add $x $rows",
    "$s = Shape $x; $zs = Shape $z; $l = Gather $s #1; $m = Gather $zs #1; $e = Add $l $m; $at = Range $m $e #1; \
     $in = Mod $at #200; $rows = Gather $t $in; $y = Add $x $rows",
    "$y = Concat $x $z axis=1",
    "$y = Slice $x [1] [9223372036854775807] [1] [2]",
    "$y = Slice $x [-7] [9223372036854775807] [1]",
    "$y = Slice $x [-1] [-9223372036854775807] [1] [-1]",
    // Padding to a multiple of four, and then windows of four.
    "$l = Shape $x start=1 end=2; $r = Mod $l [4]; $d = Sub [4] $r; $more = Mod $d [4]; \
     $pads = Concat [0,0,0,0] $more [0] axis=0; $p = Pad $x $pads; $win = Reshape $p [0,-1,4,8]; \
     $y = ReduceMax $win [2] keepdims=0",
    "$y = Pad $x [0,2,0,0,1,0] mode=edge",
    // An extent as data, through floats.
    "$s = Shape $x; $l = Gather $s #1; $f = Cast $l to=1; $r = Sqrt $f; $m = ReduceSum $x [1]; $d = Div $m $r; $y = Sub $x $d",
    "$l = Shape $x start=1 end=2; $f = Cast $l to=1; $h = Mul $f #0.7; $c = Ceil $h; $e = Cast $c to=7; $y = Slice $x [0] $e [1]",
    "$y = Softmax $x axis=1",
    "$l = Shape $x start=1 end=2; $k = Min $l [12]; $y $i = TopK $x $k axis=1",
    "$c = CumSum $x #1; $y = Tanh $c",
    "$s = Shape $x; $l = Gather $s #1; $i = Sub $l #1; $g = Gather $x $i axis=1; $u = Unsqueeze $g [1]; $y = Mul $z $u",
    "$y = Tile $x [1,2,1]",
    "$s = Shape $x; $o = ConstantOfShape $s; $m = ReduceMean $z [1]; $e = Expand $m $s; $y = Max $e $o $x",
    "$g = Einsum $x $z equation=bld,bmd->blm; $u = Trilu $g; $p = MatMul $u $z; $y = Tanh $p",
    "$c = Transpose $x perm=0,2,1; $f = Unsqueeze $w [2]; $k = Concat $f $f $f axis=2; $o = Conv $c $k $b pads=1,1; \
     $y = Transpose $o perm=0,2,1",
    // Lengths that come from the data.
    "$big = Greater a #0.5; $ones = Cast $big to=7; $n = ReduceSum $ones keepdims=0; $r = Mod $n #23; $e = Add $r #1; \
     $at = Range #0 $e #1; $rows = Gather $t $at; $m = ReduceMax $x [1]; $y = Add $m $rows",
    "$first = Slice a [0,0] [1,1] [0,2]; $flat = Reshape $first [-1]; $big = Greater $flat #0.0; $at = NonZero $big; \
     $rows = Gather $t $at; $m = ReduceMax $x [1]; $y = Add $m $rows",
];

/// Here `$w` holds 3 × 3 filters.
const IMAGE_STEPS: &[&str] = &[
    "$c = Conv $x $w $b pads=1,1,1,1; $y = Relu $c",
    "$c = Conv $x $w pads=1,1,1,1; $s = Add $c $x; $y = HardSwish $s",
    "$y = Conv $x $w $b strides=2,2 auto_pad=SAME_UPPER",
    "$f = Slice $w [0] [1] [1]; $y = Conv $x $f $b group=8 pads=1,1,1,1",
    "$f = Slice $w [0,0] [1,1] [2,3]; $c = Conv $x $f; $y = BatchNormalization $c $b $b $b [1.0,2.0,1.0,2.0,1.0,2.0,1.0,2.0]",
    "$y = ConvTranspose $x $w $b strides=2,1",
    "$y = MaxPool $x kernel_shape=3,3 strides=2,2 pads=1,1,1,1 ceil_mode=1",
    "$y = AveragePool $x kernel_shape=2,2",
    "$m = GlobalAveragePool $z; $g = Sigmoid $m; $y = Mul $x $g",
    "$y = InstanceNormalization $x $b $b epsilon=0.1",
    "$y = Resize $x _ [1.0,1.0,2.0,1.0] coordinate_transformation_mode=asymmetric nearest_mode=floor",
    "$h = MaxPool $x kernel_shape=1,1 strides=2,2; $s = Shape $x; $u = Resize $h _ _ $s; $y = Add $u $x",
    "$s = Shape $z; $u = Resize $x _ _ $s mode=linear; $y = Sub $u $z",
    "$y = Resize $x _ [1.0,1.0,1.5,0.6] mode=cubic",
    "$s = Shape $z; $y = Resize $x _ _ $s coordinate_transformation_mode=align_corners",
    "$j = Concat $x $x $x $x axis=1; $y = DepthToSpace $j blocksize=2",
];

/// A model of the sequences `a` and `b`, which are `[batch, length, WIDTH]`, and of the image `c`.
pub struct Draft {
    random: Rng,
    nodes: Vec<Vec<u8>>,
    weights: Vec<(String, Tensor)>,
    text: String,
}

impl Draft {
    /// The ONNX model, and its steps as text.
    pub fn model(seed: u64) -> (Vec<u8>, String) {
        let mut draft =
            Self { random: Rng::with_seed(seed), nodes: Vec::new(), weights: Vec::new(), text: String::new() };
        let mut sequences = vec!["a".to_owned(), "b".to_owned()];
        if seed.is_multiple_of(3) {
            let mut images = vec!["c".to_owned()];
            (0..3).for_each(|_| draft.extend(&mut images, IMAGE_STEPS, &[WIDTH, WIDTH, 3, 3]));
            let flatten = "$r = Reshape $x [0,8,-1]; $s = Slice $r [0] [40] [2]; $y = Transpose $s perm=0,2,1";
            sequences.push(draft.step(flatten, [&images[3]; 2], &[1]));
        }
        for _ in 0..if seed.is_multiple_of(3) { 1 } else { 4 } {
            draft.extend(&mut sequences, SEQUENCE_STEPS, &[WIDTH; 2]);
        }
        let last = &sequences[sequences.len() - 1];
        match seed % 8 {
            1 => draft.growing_loop(last),
            5 => draft.branch_on_length(last),
            _ => draft.nodes.extend(nodes(&format!("y = Identity {last}"))),
        }
        draft.nodes.extend(nodes("shape = Shape y"));
        (graph("a b c", draft.nodes, "y shape").with_weights(&draft.weights).into_onnx(), draft.text)
    }

    /// Adds a random step after the last of `values`.
    fn extend(&mut self, values: &mut Vec<String>, steps: &[&str], matrix: &[usize]) {
        let (step, other) = (steps[self.random.usize(..steps.len())], &values[self.random.usize(..values.len())]);
        values.push(self.step(step, [&values[values.len() - 1], other], matrix));
    }

    fn step(&mut self, step: &str, [x, z]: [&String; 2], matrix: &[usize]) -> String {
        let prefix = format!("s{}", self.nodes.len());
        let operand = |word: &str| match word.trim_end_matches(';') {
            "$x" => word.replace("$x", x),
            "$z" => word.replace("$z", z),
            _ => word.replace('$', &prefix),
        };
        let text = step.split_whitespace().map(operand).collect::<Vec<_>>().join(" ");
        self.nodes.extend(nodes(&text));
        self.text += &format!("{text}\n");
        for (name, shape) in [("w", matrix), ("b", &[WIDTH]), ("t", &[200, WIDTH])] {
            self.weights.push((format!("{prefix}{name}"), random_tensor(&mut self.random, shape, 0.3)));
        }
        format!("{prefix}y")
    }

    /// A loop whose state gains a token in each pass, as a decoder's does.
    fn growing_loop(&mut self, start: &str) {
        let pass = "m = ReduceMean state [1]; t = Tanh m; longer = Concat state t axis=1; again = Identity go";
        let body = graph("i go state", nodes(pass), "again longer");
        self.nodes.extend(nodes("trips = Identity #4"));
        self.nodes.push(node(&format!("y = Loop trips _ {start}"), vec![("body", body)]));
    }

    fn branch_on_length(&mut self, x: &str) {
        self.nodes.extend(nodes(&format!("dims = Shape {x}; length = Gather dims #1; long = Greater length #6")));
        let cut = graph("", nodes(&format!("cut = Slice {x} [2] [6] [1]")), "cut");
        let negated = graph("", nodes(&format!("negated = Neg {x}")), "negated");
        self.nodes.push(node("y = If long", vec![("then_branch", cut), ("else_branch", negated)]));
    }
}

/// Elements from `-size` to `size`.
pub fn random_tensor(random: &mut Rng, shape: &[usize], size: f32) -> Tensor {
    let values = (0..shape.iter().product()).map(|_: usize| (2.0 * random.f32() - 1.0) * size).collect();
    Tensor::new(shape, values).unwrap()
}
