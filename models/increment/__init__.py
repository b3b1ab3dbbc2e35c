"""The default model: a few-step DDPM over the next frame's increment."""
