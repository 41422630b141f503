"""What runs on a job's nodes: the sampler, the rank hook and the readers of the vendors' tools.

The train step copies this package into the attempt's folder under another name, where the image's own Python
runs it. So it imports only the standard library, uses relative imports, and works on Python 3.8.
"""
