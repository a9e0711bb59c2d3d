import dataclasses
import re

import pytest
import torch
from torch.testing import assert_close

from tests.evaluation.models import write_wavlm
from tests.harness.ranks import ROOT, train_all
from tests.models.tiny import CLIPS, batch_of, clip_losses, tiny_model, trained_briefly
from tts_ds.audio.mel import MelSettings
from tts_ds.batch import Draws
from tts_ds.contract import Prompt, SpeakOptions
from tts_ds.errors import UserError
from tts_ds.models.styletts2.bert import Bert, pretrained_bert
from tts_ds.models.styletts2.config import StyleTTS2Config
from tts_ds.models.styletts2.contours import Contours
from tts_ds.models.styletts2.prosody import soft_alignment
from tts_ds.models.styletts2.speech_model import SpeechModel
from tts_ds.nn.pitch import track_pitch
from tts_ds.nn.tokens import Tokens
from tts_ds.runs.checkpoint import Checkpoint
from tts_ds.text.tokenizer import Tokenizer
from tts_ds.train.phases import is_trained

CPU = torch.device("cpu")
TINY = str(ROOT / "tests" / "tiny-styletts2.yaml")
PIECES = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "##a", "##b", "c"]
SHAPE = {"bert_width": 8, "bert_inner_width": 10, "bert_layers": 2, "bert_heads": 2, "bert_positions": 10}


@pytest.fixture(scope="module")
def wavlm(tmp_path_factory):
    return write_wavlm(tmp_path_factory.mktemp("wavlm"))


def write_text_model(folder, kind):
    import transformers

    sizes = {"hidden_size": 8, "intermediate_size": 10, "num_hidden_layers": 2, "num_attention_heads": 2}
    own = {"embedding_size": 5} if kind == "albert" else {}
    settings = transformers.AutoConfig.for_model(
        kind, vocab_size=len(PIECES), max_position_embeddings=10, initializer_range=0.5, **sizes, **own
    )
    torch.manual_seed(0)
    model = transformers.AutoModel.from_config(settings).eval()
    model.save_pretrained(folder)
    transformers.BertTokenizer(vocab={piece: row for row, piece in enumerate(PIECES)}).save_pretrained(folder)
    return model


@pytest.mark.parametrize("rate", [8000, 22050, 24000])
def test_pitch_is_found_in_a_source_made_from_it_and_not_in_noise_or_silence(rate):
    mel, hertz = MelSettings(rate, 20, rate // 50, 2048), torch.tensor([90.0] * 10 + [240.0] * 20)[None]
    voicing = (torch.arange(30) < 20).float()[None]
    noise = Draws([0], 0, CPU).normal("noise", 30 * mel.hop_length)
    source = Contours((hertz / 150).log2(), voicing, voicing).source(5, mel, noise)
    waveform = torch.nn.functional.pad(source, (0, 10 * mel.hop_length))
    found = track_pitch(waveform, torch.tensor([waveform.shape[1]]), torch.tensor([[5, 15, 25, 35]]), mel)
    assert found[0].tolist() == pytest.approx([90, 240, 0, 0], rel=0.02)


def test_the_soft_alignment_follows_the_durations_and_has_their_gradient():
    chances = (torch.arange(12) < torch.tensor([[[6], [10], [8], [0]]])).float().requires_grad_()
    shares = soft_alignment(chances, torch.zeros(1), length=30)[0]
    assert shares.argmax(1).tolist() == [0] * 6 + [1] * 10 + [2] * 8 + [0] * 6
    assert_close(shares.sum(1), torch.ones(30))
    # A longer first token pushes the second one into the first frame of the third.
    assert torch.autograd.grad(shares[16, 1], chances)[0][0, 0, 5] > 0.1


def test_the_speech_models_loss_reaches_durations_and_styles_and_not_the_speech_model(wavlm):
    model = tiny_model(TINY, [f"model.speech_model={wavlm}"])
    clip_losses(model, batch_of(model, CLIPS[:2]), model.phases(100)[-1])["generator", "speech"].sum().backward()
    reached = [name for name, weight in model.named_parameters() if weight.grad is not None and weight.grad.any()]
    assert {
        "durations.out.weight",
        "diffusion.out.weight",
        "bert.embedding.weight",
        "decoder.waveform.out.weight",
    } <= set(reached)
    assert not any("feature_extractor" in name for name in model.state_dict())


@pytest.mark.parametrize("clip", CLIPS[:2], ids=["with a reference", "without"])
def test_a_prompt_steers_the_diffusion_only_if_it_has_trained_on_a_reference(wavlm, clip):
    keys = ["drop_reference=0", "sampled_acoustic_share=1", "sampled_prosodic_share=1", f"speech_model={wavlm}"]
    model = trained_briefly(TINY, [f"model.{key}" for key in keys], [clip])
    heard = batch_of(model, CLIPS[2:3])
    prompted, unprompted = (
        model.speak([(1, 2)], prompt, Draws([0], 0, CPU), SpeakOptions())[0].waveform
        for prompt in (Prompt(heard.mel[0], heard.waveform[0], ()), None)
    )
    assert torch.equal(prompted, unprompted) == (clip.reference is None)


@pytest.mark.parametrize("knows_text", [True, False])
def test_fine_tuning_trains_every_table_that_new_symbols_get_rows_in(wavlm, knows_text):
    keys = {**tiny_model(TINY).fine_tuning_keys(100, knows_text), "speech_model": wavlm}
    model, trained = tiny_model(TINY, [f"model.{key}={value}" for key, value in keys.items()]), set()
    for phase in model.phases(100):
        model.zero_grad()
        sum(loss.sum() for loss in clip_losses(model, batch_of(model), phase).values()).backward()
        reached = [name for name, weight in model.named_parameters() if weight.grad is not None]
        trained |= {name for name in reached if is_trained(name, model, phase)}
    tables = {f"{name}.weight" for name, each in model.named_modules() if isinstance(each, torch.nn.Embedding)}
    assert len(tables) >= 3
    assert tables <= trained


def test_whispers_features_are_those_of_its_own_front_end():
    model, waveform = SpeechModel("openai/whisper-tiny", 384, 1, 16000), torch.from_numpy(CLIPS[0].waveform)[None]
    expected = model._front(waveform[0].numpy(), sampling_rate=16000, return_tensors="pt").input_features
    # It mirrors the start, where ours has zeros.
    assert_close(model._log_mel(waveform)[..., 2:], expected[..., 2:25], rtol=0, atol=1e-3)
    assert_close(model._whisper(expected)[0], model._model(expected, output_hidden_states=True).hidden_states[0])


def test_a_speech_model_of_another_shape_is_refused_with_its_keys(wavlm):
    with pytest.raises(UserError, match=re.escape("Add model.speech_model_width=16 model.speech_model_layers=1")):
        SpeechModel(str(wavlm), 768, 12, 8000)
    with pytest.raises(UserError, match=r"model\.speech_model is '/no/where', which is neither a folder"):
        tiny_model(TINY, ["model.speech_model=/no/where"]).fetch()


@pytest.mark.parametrize("kind", ["albert", "bert"])
@torch.no_grad()
def test_a_pretrained_text_encoder_gives_what_its_source_gives(tmp_path, kind):
    source = write_text_model(tmp_path, kind)
    config = StyleTTS2Config(pretrained_text=str(tmp_path), denoiser_heads=2, **SHAPE)
    narrow, shares = (5, True) if kind == "albert" else (8, False)
    with pytest.raises(UserError, match=f"Add model.bert_embedding_width={narrow}"):
        pretrained_bert(config, [])
    config = dataclasses.replace(config, bert_embedding_width=narrow, bert_shares_layers=shares)
    bert = Bert(config, vocabulary_size=5)
    bert.load_state_dict(pretrained_bert(config, ["▁a", "a", "B", "c", "ж"]))
    expected = source(torch.tensor([[2, 5, 6, 7, 8, 2]])).last_hidden_state[0]
    assert_close(bert(Tokens.of_texts([(0, 1, 2, 3)], CPU).with_edges()), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.slow
def test_a_run_starts_from_the_pretrained_text_encoder_whole_or_in_shares(tone_shards, wavlm, tmp_path):
    source = write_text_model(tmp_path / "albert", "albert")
    keys = [f"data.path={tone_shards}", f"model.speech_model={wavlm}", f"model.pretrained_text={tmp_path}/albert"]
    runs = {f"zero{stage}": [TINY, *keys, f"train.deepspeed=zero{stage}", "train.stop_at=1"] for stage in (2, 3)}
    runs["first stage"] = [
        *runs["zero2"],
        "model.acoustic_share=0.5",
        "model.adversarial_share=0.5",
        "model.prosody_share=0",
    ]
    outcomes = train_all(2, runs, tmp_path)
    for name, outcome in outcomes.items():
        saved = Checkpoint.find(outcome.folder.path)
        expected = source.encoder.embedding_hidden_mapping_in.weight
        assert_close(saved.read("weights", "bert.widen.weight"), expected.flatten())
        row = saved.read("weights", "bert.embedding.weight").view(-1, 5)[Tokenizer.of(saved).symbols.index("b") + 1]
        assert_close(row, source.embeddings.word_embeddings.weight[PIECES.index("##b")])
        assert ("no phase trains bert, prosodic_style" in outcome.log) == (name == "first stage")
