//! Models with a KV cache: split by layers, measured, resized, and run with one submission for each token.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use abreast::{Config, DataType, Model, Outputs, Policy, RunOptions, Session, State, Tensor, TensorType};
use abreast_conformance::Tolerance;

use crate::stand_in::{StandIn, config};
use crate::support::wavy;
use crate::text_model::{graph, nodes};

const LAYERS: usize = 6;
const WIDTH: usize = 256;
const KIB: u64 = 1 << 10;

/// Each layer has 512 KiB of weights, and 1 KiB of cache for each token.
fn decoder() -> Model {
    let layer = |n: usize| {
        format!(
            "k{n} = MatMul x{n} wk{n}; h{n} = Reshape k{n} [1,-1,4,64]; t{n} = Transpose h{n} perm=0,2,1,3; \
             present{n} = TensorScatter past{n} t{n} start axis=2; \
             a{n} = Attention t{n} present{n} present{n} _ _ _ length is_causal=1; u{n} = Transpose a{n} perm=0,2,1,3; \
             r{n} = Reshape u{n} [1,-1,{WIDTH}]; o{n} = MatMul r{n} wo{n}; x{} = Add x{n} o{n}",
            n + 1
        )
    };
    let each = |stem: &str| (0..LAYERS).map(|n| format!("{stem}{n}")).collect::<Vec<_>>();
    let names = each("wk").into_iter().chain(each("wo"));
    let weights: Vec<_> = names.zip(40..).map(|(name, n)| (name, wavy(&[WIDTH, WIDTH], n as f32 / 1000.0))).collect();
    let (inputs, outputs) = (each("past").join(" "), each("present").join(" "));
    let nodes = nodes(&(0..LAYERS).map(layer).collect::<Vec<_>>().join("; "));
    graph(&format!("x0 start length {inputs}"), nodes, &format!("x{LAYERS} {outputs}"))
        .with_weights(&weights)
        .into_model()
}

/// One sequence on a session, and the same on the CPU alone.
struct Conversation {
    sides: [(Session, State); 2],
    length: usize,
}

impl Conversation {
    fn new(tested: &Config, capacity: usize) -> Self {
        let sides = [tested, &config("cpu", &[])].map(|config| {
            let session = Session::with_config(&decoder(), config).unwrap();
            let state = session.state((0..LAYERS).map(|n| (format!("present{n}"), format!("past{n}")))).unwrap();
            (session, state)
        });
        let mut conversation = Self { sides, length: 0 };
        conversation.resize(capacity);
        conversation
    }

    fn resize(&mut self, capacity: usize) {
        for (_, state) in &mut self.sides {
            for layer in 0..LAYERS {
                state.resize(&format!("past{layer}"), TensorType::new(DataType::F32, [1, 4, capacity, 64])).unwrap();
            }
        }
    }

    /// Runs a step, and checks its result.
    fn add(&mut self, tokens: usize) -> Outputs {
        let [start, length] = [self.length, self.length + tokens].map(|count| Tensor::vector(vec![count as i64]));
        self.length += tokens;
        let x = wavy(&[1, tokens, WIDTH], 1.0 + (self.length % 7) as f32 / 10.0);
        let inputs = [("x0", x), ("start", start), ("length", length)];
        let [actual, expected] = self
            .sides
            .each_mut()
            .map(|(session, state)| session.run_with(inputs.clone(), RunOptions::default().state(state)).unwrap());
        assert_eq!(Tolerance::norm(1e-5).compare(&actual.values()[..1], &expected.values()[..1]), Ok(()));
        actual
    }

    fn session(&self) -> &Session {
        &self.sides[0].0
    }
}

/// How many layers' caches the first device has, in a run that has two partitions at most and moves no cache.
#[track_caller]
fn layers_on_first_device(outputs: &Outputs) -> usize {
    let plan = outputs.plan();
    let on_first = |op: &str| plan.nodes.iter().filter(|node| node.op == op && node.device.backend != "cpu").count();
    assert!(plan.partitions.len() <= 2 && on_first("MatMul") == 2 * on_first("MaskedAttention"), "{plan:?}");
    assert_eq!(on_first("CacheAppend"), on_first("MaskedAttention"));
    on_first("CacheAppend")
}

fn limited_to(bytes: u64, device: &StandIn) -> Config {
    let mut config = config("device", &[device]);
    config.memory_limits = vec![("device".parse().unwrap(), bytes)];
    config
}

#[test]
fn a_token_has_the_layers_where_its_prompt_had_them() {
    let device = StandIn::named("device");
    let mut conversation = Conversation::new(&limited_to(3000 * KIB, &device), 64);
    // A token needs so little scratch memory that it would have room for more layers.
    let layers = layers_on_first_device(&conversation.add(60));
    assert_eq!(layers, 2);
    for _ in 0..4 {
        device.state.copied_bytes.store(0, SeqCst);
        assert_eq!(layers_on_first_device(&conversation.add(1)), layers);
        assert!(device.state.copied_bytes.load(SeqCst) < 3 * KIB, "no cache or weight is copied");
    }
    assert!(device.state.most_bytes.load(SeqCst) < 1400 * KIB, "the two plans share their weights and caches");
}

#[test]
fn a_device_gives_up_layers_as_their_caches_grow() {
    let device = StandIn::named("device");
    let mut conversation = Conversation::new(&limited_to(3400 * KIB, &device), 16);
    let mut layers = vec![layers_on_first_device(&conversation.add(9))];
    for capacity in [32, 64, 128, 256] {
        conversation.resize(capacity);
        conversation.add(3);
        layers.push(layers_on_first_device(&conversation.add(1)));
    }
    assert!(layers.iter().rev().is_sorted() && layers[0] == LAYERS && layers[4] == 2, "{layers:?}");
    assert!(device.state.bytes.load(SeqCst) <= 3400 * KIB);
}

#[test]
fn new_lengths_share_a_plan_under_a_memory_limit() {
    let device = StandIn { compiles_families: true, ..StandIn::named("device") };
    let mut conversation = Conversation::new(&limited_to(2500 * KIB, &device), 64);
    for tokens in 8..40 {
        conversation.length = 0;
        layers_on_first_device(&conversation.add(tokens));
    }
    let statistics = conversation.session().statistics();
    assert!(statistics.planned <= 6 && statistics.instantiated >= 26, "{statistics:?}");
    assert!(device.state.most_bytes.load(SeqCst) <= 2500 * KIB);
}

#[test]
fn only_the_prompt_is_measured_and_measuring_leaves_the_cache_alone() {
    let fast = StandIn::named("fast");
    let slow = StandIn { delay: |_| Duration::from_micros(300), ..StandIn::named("slow") };
    let mut config = config("slow,fast", &[&slow, &fast]);
    config.policy = Some(Policy::Latency);
    let mut conversation = Conversation::new(&config, 128);
    for tokens in [100, 1, 1, 20] {
        assert_eq!(conversation.add(tokens).first_device().unwrap().id().backend, "fast");
    }
    assert_eq!(conversation.session().statistics().measured, 1);
    assert_eq!(slow.state.bytes.load(SeqCst), 0);
}

#[test]
fn a_cache_starts_and_grows_on_its_device_and_a_token_is_one_submission() {
    let device = StandIn { has_host_memory: true, ..StandIn::named("device") };
    let mut conversation = Conversation::new(&config("device", &[&device]), 16);
    conversation.add(15);
    conversation.add(1);
    let with_small_caches = device.state.bytes.load(SeqCst);
    conversation.resize(48);
    assert_eq!(device.state.bytes.load(SeqCst), with_small_caches + 32 * LAYERS as u64 * KIB);
    conversation.add(1);

    let before = [&device.state.submissions, &device.state.allocations].map(|count| count.load(SeqCst));
    (0..10).for_each(|_| drop(conversation.add(1)));
    assert_eq!(
        [&device.state.submissions, &device.state.allocations].map(|count| count.load(SeqCst)),
        [before[0] + 10, before[1]]
    );
    assert_eq!(device.state.copies.load(SeqCst), 0);
}

#[test]
fn resizing_keeps_each_element_at_its_index() {
    let model = graph("x last", nodes("sum = Add x last"), "sum").into_model();
    let device = StandIn::named("device");
    for devices in ["device", "cpu"] {
        let session = Session::with_config(&model, &config(devices, &[&device])).unwrap();
        let (mut state, ty) =
            (session.state([("sum", "last")]).unwrap(), |shape| TensorType::new(DataType::I32, shape));
        state.resize("last", ty([2, 2, 2])).unwrap();
        let x = Tensor::new([2, 2, 2], Vec::from_iter(1..=8i32)).unwrap();
        session.run_with([("x", x)], RunOptions::default().state(&mut state)).unwrap();
        state.resize("last", ty([3, 1, 3])).unwrap();
        assert_eq!(state.get("last").unwrap(), Tensor::new([3, 1, 3], vec![1, 2, 0, 5, 6, 0, 0, 0, 0]).unwrap().into());
        let error = state.resize("last", TensorType::new(DataType::I32, [9])).unwrap_err().to_string();
        assert!(error.contains("int32[3, 1, 3] can't be resized to int32[9]"), "{error}");
    }
}
