"""The ground floor: base classes, state, inputs, files and randomness."""
