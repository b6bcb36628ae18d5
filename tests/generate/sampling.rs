//! Sampling on the device draws from the right distribution.

use abreast::generate::{Prompt, Settings};
use serde_json::json;

use crate::models::{Fixture, complete, config, exactly, on_cpu, open};

crate::tests!(a_seed_repeats, the_models_own_settings_are_the_defaults, the_repetition_penalty_is_that_of_transformers);

/// The probability of each token, as transformers computes it by sorting.
fn probabilities(logits: &[f64], temperature: f32, top_k: usize, top_p: f32) -> Vec<f64> {
    let weights: Vec<_> = logits.iter().map(|logit| (logit / f64::from(temperature)).exp()).collect();
    let mut ranked: Vec<_> = (0..logits.len()).collect();
    ranked.sort_by(|&a, &b| weights[b].total_cmp(&weights[a]));
    ranked.truncate(if top_k == 0 { usize::MAX } else { top_k });
    let limit = f64::from(top_p) * ranked.iter().map(|&token| weights[token]).sum::<f64>();
    let (mut kept, mut total) = (vec![0.0; logits.len()], 0.0);
    for token in ranked {
        if total < limit {
            kept[token] = weights[token];
            total += weights[token];
        }
    }
    kept.into_iter().map(|weight| weight / total).collect()
}

/// A top-p of 0.1 at a high temperature rejects all of a step's candidates nearly half of the time.
pub fn distributions(device: &str) {
    let fixture = Fixture::tiny("genai");
    let mut generator = open(&fixture.folder, &config(device));
    let draws = if device == "cpu" { 4000 } else { 400 };
    let prompts = vec![fixture.prompt(&fixture.cases[1]); draws];
    for (temperature, top_k, top_p) in
        [(0.7, 0, 1.0), (1.0, 7, 1.0), (2.0, 40, 0.5), (1.0, 0, 0.8), (3.0, 0, 0.1), (1.0, 999, 1.0)]
    {
        let mut settings = exactly(1);
        (settings.temperature, settings.top_k, settings.top_p) = (Some(temperature), Some(top_k), Some(top_p));
        settings.seed = Some(1);
        let mut counts = vec![0.0; fixture.logits.len()];
        for completion in generator.generate(&prompts, &settings).unwrap() {
            counts[completion.tokens[0] as usize] += 1.0;
        }
        // Pearson's statistic, with the rare tokens pooled until ten are expected.
        let (mut statistic, mut cells, mut pooled) = (0.0, 0.0f64, (0.0, 0.0));
        for (count, probability) in counts.into_iter().zip(probabilities(&fixture.logits, temperature, top_k, top_p)) {
            assert!(probability > 0.0 || count == 0.0, "{settings:?} chose a token that it excludes");
            pooled = (pooled.0 + count, pooled.1 + probability * draws as f64);
            if pooled.1 >= 10.0 {
                let (seen, expected): (f64, f64) = std::mem::take(&mut pooled);
                (statistic, cells) = (statistic + (seen - expected).powi(2) / expected, cells + 1.0);
            }
        }
        assert!(statistic < cells + 4.0 * (2.0 * cells).sqrt(), "{settings:?} gives {statistic} over {cells} cells");
    }
}

fn sampled(seed: Option<u64>) -> Settings {
    let mut settings = exactly(12);
    (settings.temperature, settings.top_p, settings.seed) = (Some(1.5), Some(0.2), seed);
    settings
}

/// A sequence's draws depend neither on the others of its batch nor on the cache.
fn a_seed_repeats() {
    for fixture in ["genai", "optimum-merged", "t5-merged"].map(Fixture::tiny) {
        let (mut generator, prompt) = (fixture.on_cpu(), fixture.prompt(&fixture.cases[1]));
        let mut tokens = |seed| complete(&mut generator, prompt.clone(), &sampled(seed)).tokens;
        let first = tokens(Some(7));
        assert_eq!(tokens(Some(7)), first);
        assert_ne!(tokens(Some(8)), first);
        assert_ne!(tokens(None), tokens(None));
        let pair = generator.generate(&[prompt.clone(), prompt], &sampled(Some(7))).unwrap();
        assert!(pair[0].tokens == first && pair[1].tokens != first, "{pair:?}");
    }
}

fn the_models_own_settings_are_the_defaults() {
    let fixture = Fixture::tiny("optimum");
    let case = &fixture.cases[0];
    let tokens_under = |keys, settings: &Settings| {
        complete(&mut on_cpu(&fixture.configured(keys).path("model")), fixture.prompt(case), settings).tokens
    };
    let own = |do_sample: bool| json!({"do_sample": do_sample, "temperature": 1.5, "top_p": 0.2, "max_new_tokens": 12});
    let mut seeded = Settings::default();
    (seeded.seed, seeded.ignore_end) = (Some(7), true);
    assert_eq!(tokens_under(own(true), &seeded), tokens_under(json!({}), &sampled(Some(7))));
    assert_eq!(tokens_under(own(false), &seeded), case.tokens);
    assert_eq!(tokens_under(own(true), &exactly(12)), case.tokens);
}

fn the_repetition_penalty_is_that_of_transformers() {
    for fixture in ["genai", "optimum"].map(Fixture::tiny) {
        let (mut generator, prompt) = (fixture.on_cpu(), Prompt::Tokens(fixture.cases[0].prompt.clone()));
        let mut settings = exactly(fixture.penalized.len());
        assert_ne!(complete(&mut generator, prompt.clone(), &settings).tokens, fixture.penalized);
        settings.repetition_penalty = Some(1.5);
        assert_eq!(complete(&mut generator, prompt, &settings).tokens, fixture.penalized);
    }
}
