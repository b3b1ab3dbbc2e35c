"""The paper's model: a 1,000-step DDPM over the whole next frame."""
