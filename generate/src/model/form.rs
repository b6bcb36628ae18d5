//! The form of an export: what each input of its networks means, and how its KV cache works.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use abreast_graph::{DataType, Dim, Port, Program, TensorType};

use super::config::Config;
use super::networks::NetworkFiles;
use crate::{Error, Result};

/// The context of a model whose files set no limit.
const UNSTATED_CONTEXT: usize = 1 << 20;

/// GroupQueryAttention takes a cache that has room to spare, with a mask as wide. The rest of the model does too, if the
/// extents of those reach only these operators. Any other may count positions by them, and needs the true lengths.
const INDIFFERENT_TO_LENGTH: [&str; 9] =
    ["GroupQueryAttention", "If", "Cast", "Gather", "Greater", "GreaterOrEqual", "Identity", "Reshape", "Squeeze"];

/// What an input means. Below, a step has `B` sequences and `S` new tokens in each.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Role {
    /// `[B, S]`: the new tokens, or all of the encoder's.
    Tokens,
    /// `[B, length]`: 1 for each position that holds a token.
    Mask,
    /// `[B, S]`: each token's position in its sequence.
    Positions,
    /// `[S]`: each token's position in the cache.
    CachePositions,
    /// `[B]`: where in the cache the new tokens go.
    Starts,
    /// `[B]`: how many tokens the cache has with the new ones.
    Lengths,
    /// For how many of the last positions to compute logits.
    LogitsToKeep,
    /// Whether a merged decoder has a past.
    HasPast,
    /// The encoder's spectrogram.
    Features,
    /// The encoder's result.
    Encoded,
    /// The encoder's [`Mask`](Self::Mask).
    EncoderMask,
    /// One of [`Form::caches`].
    Cache(usize),
}

impl Role {
    fn named(name: &str) -> Option<Self> {
        Some(match name {
            "input_ids" | "decoder_input_ids" => Self::Tokens,
            "attention_mask" | "decoder_attention_mask" => Self::Mask,
            "position_ids" => Self::Positions,
            "cache_position" => Self::CachePositions,
            "write_indices" | "cache_write_indices" => Self::Starts,
            "nonpad_kv_seqlen" => Self::Lengths,
            "num_logits_to_keep" | "logits_to_keep" => Self::LogitsToKeep,
            "use_cache_branch" => Self::HasPast,
            "input_features" => Self::Features,
            "encoder_hidden_states" => Self::Encoded,
            "encoder_attention_mask" => Self::EncoderMask,
            _ => return None,
        })
    }
}

/// One ONNX file.
pub(crate) struct Network {
    pub path: PathBuf,
    pub program: Program,
    /// For each required input.
    pub roles: Vec<Role>,
    /// The position of the logits among its outputs.
    pub logits: usize,
    /// For each of [`Form::caches`], the position of the output that holds its next value.
    pub presents: Vec<Option<usize>>,
}

/// One layer's keys or values: `[B, heads.., length, head size]`.
pub(crate) struct Cache {
    pub name: String,
    dtype: DataType,
    heads: Vec<usize>,
    head_size: usize,
    fixed_length: Option<usize>,
    /// Whether it holds the encoder's result as cross-attention reads it, which only the first step computes.
    pub is_cross: bool,
}

impl Cache {
    pub fn ty(&self, batch: usize, length: usize) -> TensorType {
        TensorType::new(self.dtype, [&[batch][..], &self.heads, &[length, self.head_size]].concat())
    }

    fn of(port: &Port, config: &Config) -> Result<Self, String> {
        let (Some(dtype), Some([_, heads @ .., length, head_size])) = (port.dtype, port.shape.as_deref()) else {
            return Err(format!("its input {port} doesn't have the axes of a KV cache"));
        };
        let open = || format!("neither its input {port} nor a config.json gives the size of the KV cache");
        let heads = heads.iter().map(|heads| heads.fixed().or(config.kv_heads).ok_or_else(open));
        Ok(Self {
            name: port.name.clone(),
            dtype,
            heads: heads.collect::<Result<_, _>>()?,
            head_size: head_size.fixed().or(config.head_size).ok_or_else(open)?,
            fixed_length: length.fixed(),
            is_cross: Signature::of(&port.name).is_cross,
        })
    }
}

/// What the names of a past and its present have in common, as `past_key_values.3.key` and `present.3.key` do.
#[derive(PartialEq)]
struct Signature {
    digits: String,
    is_value: bool,
    is_cross: bool,
}

impl Signature {
    fn of(name: &str) -> Self {
        Self {
            digits: name.matches(char::is_numeric).collect(),
            is_value: name.replace("key_values", "").contains("value"),
            is_cross: name.contains("encoder") || name.contains("cross"),
        }
    }
}

pub(crate) struct Form {
    pub encoder: Option<Network>,
    /// The decoder for the first step, if that is a file of its own.
    pub first_decoder: Option<Network>,
    pub decoder: Network,
    pub caches: Vec<Cache>,
    /// Whether the decoder takes the whole cache and writes into it. Otherwise it joins the new tokens to the past.
    pub writes_into_cache: bool,
    /// Whether each sequence of a batch has its own length in the cache. Otherwise short ones are padded on the left.
    pub has_own_lengths: bool,
    /// Whether it gives the same for a sequence that is padded so.
    takes_left_padding: bool,
    /// Whether the decoder chooses its rotary tables by the cache's capacity, as Phi's long-context models do.
    pub depends_on_capacity: bool,
    /// The cache's capacity, if the model fixes it.
    pub fixed_capacity: Option<usize>,
    pub context: usize,
    pub vocabulary: Option<usize>,
}

impl Form {
    pub(super) fn of(files: &NetworkFiles, config: &Config) -> Result<Self> {
        let mut caches = Vec::new();
        let decoder = Network::decoder(&files.decoder, config, &mut caches)?;
        let first_decoder = files.first_decoder.as_ref().map(|path| Network::decoder(path, config, &mut caches));
        let encoder = files.encoder.as_deref().map(Network::encoder);

        let has_operator = |op_type: &str| decoder.program.nodes().iter().any(|node| node.op_type == op_type);
        let is_grouped_query = has_operator("GroupQueryAttention");
        let length_readers = decoder.operators_reading_lengths();
        let takes_capacity = length_readers.iter().all(|op_type| INDIFFERENT_TO_LENGTH.contains(op_type));
        let shares_cache = is_grouped_query && takes_capacity;
        let fixed_capacity = caches.iter().filter(|cache| !cache.is_cross).find_map(|cache| cache.fixed_length);
        let logits = &decoder.program.outputs()[decoder.logits];
        let form = Self {
            encoder: encoder.transpose()?,
            first_decoder: first_decoder.transpose()?,
            caches,
            writes_into_cache: shares_cache || has_operator("TensorScatter"),
            has_own_lengths: shares_cache || decoder.takes(Role::Starts),
            depends_on_capacity: shares_cache && length_readers.contains("If"),
            takes_left_padding: !is_grouped_query && decoder.takes(Role::Mask) && decoder.takes(Role::Positions),
            fixed_capacity,
            context: config.context.into_iter().chain(fixed_capacity).min().unwrap_or(UNSTATED_CONTEXT),
            vocabulary: logits.shape.as_ref().and_then(|shape| shape.last()?.fixed()).or(config.vocabulary),
            decoder,
        };
        form.check(config).map_err(|reason| form.decoder.refusal(reason))?;
        Ok(form)
    }

    fn check(&self, config: &Config) -> Result<(), String> {
        let first = self.first_decoder.as_ref().unwrap_or(&self.decoder);
        if self.caches.is_empty() {
            return Err("it takes no KV cache. Export it with its past, as optimum's `-with-past` tasks do".into());
        }
        for (index, cache) in self.caches.iter().enumerate() {
            if first.presents.get(index).is_none_or(Option::is_none)
                || !cache.is_cross && self.decoder.presents.get(index).is_none_or(Option::is_none)
            {
                return Err(format!("no output holds the next value of its input {:?}", cache.name));
            }
        }
        if self.fixed_capacity.is_some() && !self.writes_into_cache {
            return Err("its past has a fixed length, yet no TensorScatter or GroupQueryAttention writes to it".into());
        }
        let needs_encoder = first.takes(Role::Encoded)
            || first.takes(Role::EncoderMask)
            || self.caches.iter().any(|cache| cache.is_cross);
        match (needs_encoder, &self.encoder) {
            (true, None) => Err("it needs an encoder_model.onnx beside it".into()),
            (true, Some(_)) if config.start_tokens.is_empty() => {
                Err("no config.json or generation_config.json gives its decoder_start_token_id".into())
            }
            (false, Some(_)) => Err("it doesn't read the result of the encoder beside it".into()),
            _ => Ok(()),
        }
    }

    pub fn networks(&self) -> impl Iterator<Item = &Network> {
        self.encoder.iter().chain(&self.first_decoder).chain([&self.decoder])
    }

    pub fn takes_speech(&self) -> bool {
        self.encoder.as_ref().is_some_and(|encoder| encoder.takes(Role::Features))
    }

    /// Whether the first step has nodes of its own. Later steps were then exported for one token at a time.
    pub fn has_first_step(&self) -> bool {
        self.encoder.is_some() || self.first_decoder.is_some() || self.decoder.takes(Role::HasPast)
    }

    /// Whether one batch may have several sequences.
    pub fn takes_batches(&self) -> bool {
        self.networks().all(|network| {
            let first = network.input(Role::Tokens).or(network.input(Role::Features));
            first.and_then(|port| port.shape.as_ref()?.first()) != Some(&Dim::Fixed(1))
        })
    }

    /// Whether the prompts of one batch may differ in length.
    pub fn takes_padding(&self) -> bool {
        match &self.encoder {
            Some(encoder) => encoder.takes(Role::Features) || encoder.takes(Role::Mask),
            None => self.has_own_lengths || self.takes_left_padding,
        }
    }

    /// Whether a step that has a past takes only one new token.
    pub fn takes_single_tokens(&self) -> bool {
        let tokens = self.decoder.input(Role::Tokens).and_then(|port| port.shape.as_ref()?.get(1));
        self.has_first_step() || tokens == Some(&Dim::Fixed(1))
    }
}

impl Network {
    fn load(path: &Path) -> Result<Self> {
        Ok(Self {
            path: path.into(),
            program: Program::load(path)?,
            roles: Vec::new(),
            logits: 0,
            presents: Vec::new(),
        })
    }

    fn encoder(path: &Path) -> Result<Self> {
        let mut network = Self::load(path)?;
        for port in network.program.inputs() {
            let role =
                Role::named(&port.name).filter(|role| matches!(role, Role::Tokens | Role::Mask | Role::Features));
            network.roles.push(role.ok_or_else(|| network.refusal(unknown(port)))?);
        }
        if network.takes(Role::Tokens) == network.takes(Role::Features) || network.program.outputs().is_empty() {
            return Err(network.refusal("an encoder takes either input_ids or input_features, and has an output"));
        }
        Ok(network)
    }

    /// Adds the caches that it takes to `caches`, unless they are there.
    fn decoder(path: &Path, config: &Config, caches: &mut Vec<Cache>) -> Result<Self> {
        let mut network = Self::load(path)?;
        network.learn(config, caches).map_err(|reason| network.refusal(reason))?;
        Ok(network)
    }

    fn learn(&mut self, config: &Config, caches: &mut Vec<Cache>) -> Result<(), String> {
        let usual_name = |port: &Port| config.usual_names.get(&port.name).unwrap_or(&port.name).clone();
        let (inputs, outputs) = (self.program.inputs(), self.program.outputs());
        if !inputs.iter().any(|port| Role::named(&usual_name(port)) == Some(Role::Tokens)) {
            return Err(format!("it has no input named input_ids, but {}", list(inputs)));
        }
        let logits = outputs.iter().position(|port| usual_name(port) == "logits");
        self.logits = logits.ok_or_else(|| format!("it has no output named logits, but {}", list(outputs)))?;

        for port in inputs {
            let is_cache = ["past", "cache"].iter().any(|word| port.name.contains(word));
            let known = caches.iter().position(|cache| cache.name == port.name);
            self.roles.push(match (Role::named(&usual_name(port)), known) {
                (Some(Role::Features), _) => return Err(unknown(port)),
                (Some(role), _) => role,
                (None, Some(index)) => Role::Cache(index),
                (None, None) if is_cache => {
                    caches.push(Cache::of(port, config)?);
                    Role::Cache(caches.len() - 1)
                }
                (None, None) => return Err(unknown(port)),
            });
        }

        let others = (0..outputs.len()).filter(|&output| output != self.logits);
        let mut unpaired: Vec<_> = others.map(|output| (output, Signature::of(&outputs[output].name))).collect();
        for cache in caches {
            let wanted = Signature::of(&cache.name);
            let found = unpaired.iter().position(|(_, signature)| *signature == wanted);
            self.presents.push(found.map(|found| unpaired.remove(found).0));
        }
        Ok(())
    }

    /// The operators that compute with the extents of the mask or of a cache.
    fn operators_reading_lengths(&self) -> HashSet<&str> {
        let is_last = |op_type: &str| matches!(op_type, "GroupQueryAttention" | "If");
        let inputs = (0..self.roles.len()).filter(|&input| matches!(self.roles[input], Role::Mask | Role::Cache(_)));
        inputs.flat_map(|input| self.program.operators_reading_shape(input, is_last)).collect()
    }

    pub fn takes(&self, role: Role) -> bool {
        self.roles.contains(&role)
    }

    pub fn input(&self, role: Role) -> Option<&Port> {
        self.program.inputs().get(self.roles.iter().position(|own| *own == role)?)
    }

    pub fn refusal(&self, reason: impl Into<String>) -> Error {
        Error::NoDecoder { path: self.path.clone(), reason: reason.into() }
    }
}

fn unknown(port: &Port) -> String {
    format!("its input {port} is not a token, a position, a mask or a KV cache")
}

fn list(ports: &[Port]) -> String {
    const LISTED: usize = 4;
    let names: Vec<_> = ports.iter().take(LISTED).map(Port::to_string).collect();
    match ports.len() {
        0 => "none at all".into(),
        1..=LISTED => names.join(", "),
        _ => names.join(", ") + " and more",
    }
}
