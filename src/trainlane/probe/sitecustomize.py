"""Start the rank hook, then run the `sitecustomize` that this one hides.

Every Python of the job imports this file through PYTHONPATH, so its syntax must suit any version.
"""

import os
import sys

if __name__ == "sitecustomize":
    _folder = os.path.dirname(os.path.abspath(__file__))
    try:
        if sys.version_info >= (3, 8):
            __import__("_trainlane_probe.hook").hook.start()
    except Exception:
        pass
    sys.path[:] = [_entry for _entry in sys.path if os.path.abspath(_entry) != _folder]
    _this = sys.modules.pop(__name__)  # Python 2 empties a module that nothing refers to
    try:
        # If there is none, `site` takes the ImportError as it would have without the probe.
        __import__("sitecustomize")
    finally:
        sys.path_importer_cache.pop(_folder, None)
