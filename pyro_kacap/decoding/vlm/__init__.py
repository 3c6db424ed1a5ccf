"""The pretrained decoder, which writes subword tokens from left to right."""
