//! Writes text with a language model, as it comes.

use std::hash::{BuildHasher, RandomState};
use std::io::{self, IsTerminal, Read, Write};
use std::time::Instant;

use clap::Args;
use hushnet_device::container::Container;
use hushnet_device::program::Session;
use hushnet_device::sampler::Sampler;
use hushnet_device::{DType, Error};

use crate::text::{self, Record};
use crate::{Means, Result, Source};

/// Far more than any token stands for, so that a longer prompt is refused before it is tokenized.
const MOST_BYTES_PER_TOKEN: usize = 64;

#[derive(Args)]
#[group(id = "generating")]
pub struct Options {
    /// The prompt, or - to read it from standard input.
    prompt: String,
    /// The most tokens to write.
    #[arg(long, default_value_t = 256, value_parser = clap::value_parser!(u32).range(1..))]
    max_tokens: u32,
    /// 0 always takes the likeliest token.
    #[arg(long, default_value_t = 0.0, allow_negative_numbers = true)]
    temperature: f32,
    /// Draw from the likeliest tokens that together have this probability.
    #[arg(long, default_value_t = 1.0, allow_negative_numbers = true)]
    top_p: f32,
    /// By default, a new one for each run.
    #[arg(long)]
    seed: Option<u64>,
    /// A system message for the chat template.
    #[arg(long)]
    system: Option<String>,
    /// Continue the prompt as it is, without the chat template.
    #[arg(long)]
    raw: bool,
}

pub fn run(source: &Source, container: &Container, means: &Means, options: &Options) -> Result {
    let explain = |error| source.explain(error);
    let seed = options.seed.unwrap_or_else(|| RandomState::new().hash_one(0));
    let sampler = Sampler::new(options.temperature, options.top_p, seed).map_err(explain)?;
    let record = Record::read(container).map_err(explain)?;
    let prompt = tokenize(source, container, &record, options)?;
    release_freed_memory();
    let session = means.session(source, container)?;
    let is_language_model = matches!(
        (&session.manifest.inputs[..], &session.manifest.outputs[..]),
        ([x], [y]) if x.dtype == DType::Int64 && x.shape.is_empty() && y.dtype == DType::Float32
    );
    if !is_language_model {
        return Err(explain(Error::Damaged("it doesn't turn tokens into scores".into())));
    }
    write_text(session, sampler, container, &record, &prompt, options).map_err(explain)
}

/// Reading a tokenizer takes tens of megabytes, which glibc would hold on to.
#[allow(unsafe_code)]
fn release_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        unsafe extern "C" {
            safe fn malloc_trim(pad: usize) -> std::ffi::c_int;
        }
        malloc_trim(0);
    }
}

fn tokenize(
    source: &Source,
    container: &Container,
    record: &Record,
    options: &Options,
) -> Result<Vec<i64>> {
    let (mut prompt, most) =
        (options.prompt.clone().into_bytes(), record.context.saturating_mul(MOST_BYTES_PER_TOKEN));
    if prompt == b"-" {
        prompt.clear();
        let read = io::stdin().take((most as u64).saturating_add(1)).read_to_end(&mut prompt);
        read.map_err(|error| format!("Can't read the prompt: {error}."))?;
    }
    let too_long = || {
        format!(
            "The prompt is over the context limit of {} tokens. Shorten it, or compile with a larger context.",
            record.context
        )
    };
    if prompt.len() > most {
        return Err(too_long());
    }
    let prompt =
        str::from_utf8(&prompt).map_err(|_| "The prompt is not UTF-8 text. Save it as UTF-8.")?;
    let tokens = record.encode(
        container,
        prompt.trim_start_matches('\u{feff}'),
        options.system.as_deref(),
        options.raw,
    );
    match tokens.map_err(|error| source.explain(error))? {
        tokens if tokens.is_empty() => Err("The prompt is empty. Give some text.".into()),
        tokens if tokens.len() > record.context => Err(too_long()),
        tokens => Ok(tokens),
    }
}

fn feed(
    session: &mut Session,
    tokens: &[i64],
    position: usize,
    wants_scores: bool,
) -> hushnet_device::Result {
    session.input(0, tokens.len()).copy_from_slice(bytemuck::cast_slice(tokens));
    session.run(tokens.len(), position, wants_scores)
}

fn write_text(
    mut session: Session,
    mut sampler: Sampler,
    container: &Container,
    record: &Record,
    prompt: &[i64],
    options: &Options,
) -> hushnet_device::Result {
    let (began, capacity, last) = (Instant::now(), session.capacity(), prompt.len() - 1);
    for (number, tokens) in prompt[..last].chunks(capacity).enumerate() {
        feed(&mut session, tokens, number * capacity, false)?;
    }
    feed(&mut session, &prompt[last..], last, true)?;
    let (reading, mut out, mut pending, mut steps) =
        (began.elapsed().as_secs_f64(), io::stdout(), Vec::new(), 0);
    // A reply's first word carries the space that the tokenizer puts before any text.
    let mut drops_space =
        record.adds_space && (record.chats(options.raw) || options.prompt.is_empty());
    let is_terminal = out.is_terminal();
    let is_full = loop {
        let token = sampler.pick(bytemuck::cast_slice(session.output(0, 1)))?;
        if record.stops.contains(&token) {
            break false;
        }
        let bytes = record.spelling(container, token)?;
        pending.extend(bytes.strip_prefix(b" ").filter(|_| drops_space).unwrap_or(bytes));
        drops_space = false;
        let mut text = text::take_characters(&mut pending);
        text.retain(|c| !is_terminal || !c.is_control() || "\n\t".contains(c));
        // The reader may be gone, as `head` is once it has its lines.
        if write!(out, "{text}").and_then(|()| out.flush()).is_err()
            || steps + 1 == options.max_tokens as usize
        {
            break false;
        }
        if prompt.len() + steps == record.context {
            break true;
        }
        feed(&mut session, &[token as i64], prompt.len() + steps, true)?;
        steps += 1;
    };
    let _ = writeln!(out);
    if is_full {
        eprintln!("Stopped at the context limit of {} tokens.", record.context);
    }
    let writing = began.elapsed().as_secs_f64() - reading;
    eprintln!(
        "Read {} tokens at {:.1} tokens/s, and wrote {} at {:.1} tokens/s.",
        prompt.len(),
        prompt.len() as f64 / reading,
        steps + 1,
        steps as f64 / writing
    );
    Ok(())
}
