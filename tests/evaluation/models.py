"""The models that judge in tests."""

import torch

ASR = "openai/whisper-tiny"


def write_wavlm(folder):
    """A small WavLM x-vector model with random weights, in the files of the published ones."""
    import transformers

    settings = transformers.WavLMConfig(
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=16,
        conv_dim=[8] * 7,
        num_conv_pos_embedding_groups=2,
        tdnn_dim=[16] * 5,
        xvector_output_dim=16,
        use_weighted_layer_sum=True,
        initializer_range=0.3,
    )
    torch.manual_seed(0)
    transformers.WavLMForXVector(settings).save_pretrained(folder)
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(folder)
    return folder
