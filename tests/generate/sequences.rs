//! Several sequences at once, and one after another on the same cache.

use abreast::generate::{Prompt, Settings, Stop};
use abreast::io::Audio;
use serde_json::json;

use crate::models::{Fixture, complete, exactly, on_cpu};

crate::tests!(
    a_long_recording_is_transcribed_window_by_window,
    generations_may_take_turns,
    an_interruption_loses_nothing
);

/// Prompts of different lengths, and then of equal ones, give what each gives alone.
pub fn batches(fixture: &Fixture) {
    let mut generator = fixture.on_cpu();
    for chosen in [&[0, 1, 2, 4][..], &[2, 1, 0, 4], &[0, 3], &[1, 0]] {
        let cases: Vec<_> = chosen.iter().filter_map(|&index| fixture.cases.get(index)).collect();
        let prompts: Vec<_> = cases.iter().map(|case| fixture.prompt(case)).collect();
        for (completion, case) in generator.generate(&prompts, &exactly(12)).unwrap().iter().zip(cases) {
            assert_eq!((&completion.tokens[..], &completion.language), (&case.tokens[..12], &case.language));
        }
    }
}

/// A prompt is computed only from where it departs from the last sequence.
pub fn conversations(fixture: &Fixture) {
    let (mut generator, case) = (fixture.on_cpu(), &fixture.cases[2]);
    let mut go_on = |prompt: Vec<u32>, count| complete(&mut generator, Prompt::Tokens(prompt), &exactly(count));
    let with = |count: usize| [&case.prompt[..], &case.tokens[..count]].concat();
    let length = case.prompt.len();

    assert_eq!(go_on(with(0), 3).reused_tokens, 0);
    // The last token that was chosen has not been computed yet. The cache must also grow.
    let longer = go_on(with(10), 2);
    assert_eq!((longer.reused_tokens, &longer.tokens[..]), (length + 2, &case.tokens[10..]));
    let shorter = go_on(with(2), 4);
    assert_eq!((shorter.reused_tokens, &shorter.tokens[..]), (length + 1, &case.tokens[2..6]));
    assert_eq!(go_on([&case.prompt[..20], &[299; 5]].concat(), 4).reused_tokens, 20);
    let again = go_on(with(0), 12);
    assert_eq!((again.reused_tokens, &again.tokens), (20, &case.tokens));
}

/// One sequence meets its end token, one the end of the context, and one the limit, long after the others.
pub fn each_ends_on_its_own(fixture: &Fixture) {
    let [first, second, third, ..] = &fixture.cases[..] else { panic!("too few cases") };
    let is_unique = |token: &u32| !second.tokens.contains(token) && !third.tokens[..3].contains(token);
    let end = first.tokens.iter().position(is_unique).unwrap();
    let copy = fixture.configured(json!({"eos_token_id": [first.tokens[end]], "max_position_embeddings": 26}));
    let mut settings = Settings::default();
    settings.max_tokens = Some(12);
    let prompts = [first, second, third].map(|case| fixture.prompt(case));
    let completions = on_cpu(&copy.path("model")).generate(&prompts, &settings).unwrap();
    let ends: Vec<_> =
        completions.iter().map(|completion| (&completion.tokens[..], completion.stop.unwrap())).collect();
    let expected = [
        (&first.tokens[..=end], Stop::End),
        (&second.tokens[..], Stop::MaxTokens),
        (&third.tokens[..3], Stop::Context),
    ];
    assert_eq!(ends, expected);
}

/// The tiny model hears one second at once. Each recording is 0.8 seconds long, and silence fills the rest.
fn a_long_recording_is_transcribed_window_by_window() {
    let fixture = Fixture::tiny("whisper-merged");
    let copy = fixture.copy();
    copy.write(
        "model/config.json",
        json!({"is_encoder_decoder": true, "vocab_size": 300, "max_target_positions": 10}).to_string(),
    );
    let mut generator = on_cpu(&copy.path("model"));
    let [Prompt::Speech(low), Prompt::Speech(high)] = [0, 1].map(|index| fixture.prompt(&fixture.cases[index])) else {
        panic!("the cases are not recordings")
    };
    // A window ends in the middle of its last quiet 150th.
    let pause = vec![0.0; 16_000 - 53 - low.samples().len()];
    let joined = Audio::new([low.samples(), &pause, &[0.0; 53], high.samples()].concat(), 16_000).unwrap();
    let late = Audio::new([&[0.0; 53], high.samples()].concat(), 16_000).unwrap();

    let mut settings = exactly(100);
    let whole = generator.generate(&[Prompt::Speech(joined), Prompt::Speech(low.clone())], &settings).unwrap();
    settings.language.clone_from(&whole[0].language);
    let second = complete(&mut generator, Prompt::Speech(late), &settings);
    assert_eq!(whole[1].tokens, fixture.cases[0].tokens[..6]);
    assert_eq!(whole[0].tokens, [&whole[1].tokens[..], &second.tokens].concat());
}

fn generations_may_take_turns() {
    for fixture in ["genai", "t5-merged"].map(Fixture::tiny) {
        let mut generator = fixture.on_cpu();
        let start = |index: usize| generator.start(&[fixture.prompt(&fixture.cases[index])], &exactly(12)).unwrap();
        let mut generations = [start(0), start(1)];
        for turn in 0..24 {
            generator.advance(&mut generations[turn % 2]).unwrap();
        }
        for (generation, case) in generations.iter().zip(&fixture.cases) {
            assert_eq!(generation.completions()[0].tokens, case.tokens);
        }
    }
}

/// Wherever a step is stopped, the next attempt goes on with the right tokens.
fn an_interruption_loses_nothing() {
    let fixture = Fixture::tiny("genai");
    let (mut generator, case) = (fixture.on_cpu(), &fixture.cases[2]);
    let mut generation = generator.start(&[fixture.prompt(case)], &exactly(12)).unwrap();
    let mut interruptions = 0;
    while !generation.is_done() {
        let checks_left = std::cell::Cell::new(interruptions % 5);
        let should_stop = move || checks_left.replace(checks_left.get() - 1) <= 0;
        if abreast::interruptible(should_stop, || generator.advance(&mut generation)).is_err() {
            interruptions += 1;
            generator.advance(&mut generation).unwrap();
        }
    }
    assert!(interruptions > 0);
    assert_eq!(generation.completions()[0].tokens, case.tokens);
}
