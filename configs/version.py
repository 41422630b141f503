"""The product's version, which is also the default tag of the steps' image."""

VERSION = "0.2.0"
