"""The contenders of train_speed.py, and the clips that they train on."""
