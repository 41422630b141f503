"""One module for each name in `FRAMEWORK_FORMATS`. Its `PARSER` is the class that reads the format."""
