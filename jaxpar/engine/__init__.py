"""The one training loop, as pure functions, and how it is spread over devices."""
