"""Speak texts with a trained model."""

import argparse
from pathlib import Path

from tqdm import tqdm

from tts_ds.config.flags import FILE_FORMATS, add_precision
from tts_ds.errors import UserError
from tts_ds.inference.texts import check_text, read_lexicon, read_texts
from tts_ds.utils.console import log


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="RUN|BUNDLE", help="a run, checkpoint, bundle, or hub name")
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument("--text", help="one text to say, which may hold [pause 0.5] and [[phonemes]]")
    what.add_argument("--texts", metavar="FILE", type=Path, help="a file with one text a line")
    parser.add_argument(
        "--out",
        required=True,
        type=Path,
        help="a .wav, .flac, .mp3 or .opus file; with --texts, a folder for 00000.wav, 00001.wav, ...",
    )
    parser.add_argument("--format", choices=FILE_FORMATS, help="with --texts, the files' format (default: wav)")
    parser.add_argument("--sample-rate", type=int, metavar="HZ", help="the rate to write at (default: the model's)")
    parser.add_argument("--prompt", metavar="WAV", type=Path, help="a recording of the voice to imitate")
    parser.add_argument("--prompt-text", metavar="TEXT", help="the transcript of the --prompt recording")
    parser.add_argument(
        "--prompt-language", metavar="TAG", help="language of --prompt-text (default: from its alphabet, or --language)"
    )
    parser.add_argument("--speaker", metavar="NAME", help="a trained speaker, or a voice that the bundle stores")
    parser.add_argument("--language", metavar="TAG", default="", help="the texts' language (default: none stated)")
    parser.add_argument("--lexicon", metavar="FILE", type=Path, help="words with their respellings or phonemes")
    parser.add_argument("--seed", type=int, default=0, help="random seed (default: 0)")
    parser.add_argument("--speed", type=float, default=1.0, help="speaking rate; above 1 is faster (default: 1)")
    parser.add_argument("--steps", type=int, help="sampling steps (default: the recipe's)")
    parser.add_argument(
        "--guidance", type=float, help="classifier-free guidance strength; 0 is off (default: the recipe's)"
    )
    parser.add_argument("--temperature", type=float, help="sampling randomness (default: the recipe's)")
    parser.add_argument("--top-p", type=float, help="the probability mass to sample from (default: the recipe's)")
    parser.add_argument(
        "--repetition-penalty", type=float, help="penalty on repeated codes; 1 is off (default: the recipe's)"
    )
    parser.add_argument(
        "--quality", type=float, help="the quality to imitate, from 0 to 1, for a model trained with data.quality_score"
    )
    parser.add_argument(
        "--vocoder",
        metavar="NAME",
        help="a vocoder's run or bundle, griffin-lim, vocos, bigvgan, a folder or a hub name (default: the model's)",
    )
    add_precision(parser)


def run(arguments: argparse.Namespace) -> None:
    if arguments.prompt is None and arguments.prompt_text is not None:
        raise UserError("--prompt-text is the words of a recording. Give that with --prompt, or leave out both.")
    if arguments.prompt is None and arguments.prompt_language is not None:
        raise UserError("--prompt-language is that of a recording. Give one with --prompt, or leave out both.")
    texts, paths = _texts_and_paths(arguments)
    _check_inputs_survive(paths, [path for path in (arguments.prompt, arguments.texts, arguments.lexicon) if path])
    lexicon = read_lexicon(arguments.lexicon)

    from tts_ds.audio.encoding import output_rate
    from tts_ds.inference import outputs

    if arguments.sample_rate is not None:
        output_rate(outputs.format_of(paths[0]), arguments.sample_rate, arguments.sample_rate)
    if arguments.texts:
        outputs.check_folder(arguments.out, paths)
    else:
        outputs.check_replaceable(arguments.out)

    from tts_ds.inference.synthesizer import Synthesizer

    synthesizer = Synthesizer.load(arguments.model, vocoder=arguments.vocoder, precision=arguments.precision)
    prompt = None
    if arguments.prompt:
        language = arguments.prompt_language or synthesizer.language_of(arguments.prompt_text or "", arguments.language)
        prompt = synthesizer.prompt(arguments.prompt, arguments.prompt_text, language, lexicon=lexicon)
    waveforms = synthesizer.speak(
        list(texts.values()),
        prompt,
        language=arguments.language,
        lexicon=lexicon,
        seed=arguments.seed,
        speed=arguments.speed,
        steps=arguments.steps,
        guidance=arguments.guidance,
        temperature=arguments.temperature,
        top_p=arguments.top_p,
        repetition_penalty=arguments.repetition_penalty,
        quality=arguments.quality,
        speaker=arguments.speaker,
        names=list(texts),
    )
    seconds = 0.0
    for path in tqdm(paths, unit="text", leave=False, disable=None):
        samples = next(waveforms)
        if path is paths[0]:
            # If this command is stopped, no file of an earlier command may be left among the new ones.
            for earlier in paths[1:]:
                earlier.unlink(missing_ok=True)
        outputs.write_speech(path, samples, synthesizer.sample_rate, arguments.sample_rate)
        seconds += len(samples) / synthesizer.sample_rate
    log.info(f"Wrote {seconds:.1f} s of speech to {arguments.out}")


def _texts_and_paths(arguments: argparse.Namespace) -> tuple[dict[str, str], list[Path]]:
    """Return the texts to speak, keyed by how messages name them, and the file to write for each."""
    out: Path = arguments.out
    ending = out.suffix.lower().removeprefix(".")
    if arguments.texts is None:
        check_text(arguments.text, "--text")
        if ending not in FILE_FORMATS or arguments.format not in (None, ending):
            endings = " or ".join(f".{name}" for name in ([arguments.format] if arguments.format else FILE_FORMATS))
            raise UserError(f"--out is {out}, but --text writes one audio file. Give a name that ends in {endings}.")
        return {"--text": arguments.text}, [out]
    if ending in FILE_FORMATS:
        raise UserError(f"--out is {out}, but --texts writes a file for each line. Give a folder.")
    texts = read_texts(arguments.texts)
    return texts, [out / f"{index:05d}.{arguments.format or 'wav'}" for index in range(len(texts))]


def _check_inputs_survive(outputs: list[Path], inputs: list[Path]) -> None:
    """Refuse outputs that would overwrite one of the command's input files."""
    overwritten = {path.resolve() for path in inputs} & {path.resolve() for path in outputs}
    if overwritten:
        raise UserError(f"--out would overwrite the input {overwritten.pop()}. Give another --out.")
