//! Finds speech in a stream of sound with Silero VAD, whose recurrent state stays on its device between chunks.
//!
//! The model is `silero_vad.onnx` from the `silero-vad` package. The sound is 16-bit, 16 kHz and mono:
//!
//! ```sh
//! sox speech.wav -t s16 -r 16000 -c 1 - | cargo run --release --example voice_detector silero_vad.onnx [DEVICE]
//! ```

use std::io::{ErrorKind, Read};

use abreast::{Config, DataType, Model, RunOptions, Session, State, Tensor, TensorType};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const RATE: usize = 16_000;
/// How many new samples the model takes at a time.
pub const CHUNK: usize = 512;
/// How many samples of the chunk before come with them.
pub const CONTEXT: usize = 64;

/// One stream's detector. Any number of them can share a session.
pub struct Detector<'a> {
    session: &'a Session,
    state: State,
    window: Vec<f32>,
    is_new: bool,
}

impl<'a> Detector<'a> {
    /// A detector at the start of its stream.
    pub fn new(session: &'a Session) -> Result<Self> {
        let state = session.state([("stateN", "state")])?;
        Ok(Self { session, state, window: vec![0.0; CONTEXT + CHUNK], is_new: true })
    }

    /// The probability that the next chunk holds speech.
    pub fn hear(&mut self, chunk: &[f32; CHUNK]) -> Result<f32> {
        self.window.copy_within(CHUNK.., 0);
        self.window[CONTEXT..].copy_from_slice(chunk);
        let sound = Tensor::new([1, CONTEXT + CHUNK], self.window.clone())?;
        let mut inputs = vec![("input", sound), ("sr", Tensor::scalar(RATE as i64))];
        // This model doesn't say how its state's shape follows from the other inputs', so the first run gives it.
        if std::mem::take(&mut self.is_new) {
            inputs.push(("state", Tensor::zeros(TensorType::new(DataType::F32, [2, 1, 128]))?));
        }
        let outputs = self.session.run_with(inputs, RunOptions::default().state(&mut self.state))?;
        Ok(outputs.tensor("output")?.as_slice::<f32>()?[0])
    }
}

fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let model = Model::load(arguments.next().ok_or("give the path of silero_vad.onnx")?)?;
    let config = arguments.next().map_or_else(|| Ok(Config::default()), |devices| Config::default().on(&devices))?;
    let session = Session::with_config(&model, &config)?;

    let (mut detector, mut is_speech) = (Detector::new(&session)?, false);
    let (mut sound, mut bytes) = (std::io::stdin().lock(), [0; 2 * CHUNK]);
    for chunk in 0.. {
        match sound.read_exact(&mut bytes) {
            Err(end) if end.kind() == ErrorKind::UnexpectedEof => break,
            outcome => outcome?,
        }
        let sample = |index: usize| f32::from(i16::from_le_bytes([bytes[2 * index], bytes[2 * index + 1]])) / 32768.0;
        // Two thresholds keep a doubtful stretch from starting and stopping speech again and again.
        let threshold = if is_speech { 0.35 } else { 0.5 };
        if (detector.hear(&std::array::from_fn(sample))? > threshold) != is_speech {
            is_speech = !is_speech;
            let seconds = (chunk * CHUNK) as f64 / RATE as f64;
            println!("{seconds:.2} s: speech {}", if is_speech { "starts" } else { "ends" });
        }
    }
    Ok(())
}
