"""The forecasting models, and the bundle format that stores them."""
