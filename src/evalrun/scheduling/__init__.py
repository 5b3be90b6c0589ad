"""Length forecasts, admission and order. No I/O."""
