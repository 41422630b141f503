"""The steps' image, built and pushed with no Docker. `push.push` does it all."""
