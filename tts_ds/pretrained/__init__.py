"""The pretrained models that judge speech: recognisers, speaker encoders and the MOS predictor."""
