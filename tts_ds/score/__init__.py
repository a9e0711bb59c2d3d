"""`tts-ds score`: measuring the quality of each clip, and finding the clips that are copies of others."""
