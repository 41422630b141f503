"""The pin-inputs step: pin a run's inputs, and write a request for every later step."""
