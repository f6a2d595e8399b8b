"""A digest of fastmh's own source, by which stores and the compile cache tell one build from another."""

import glob
import hashlib
import os


def _digest() -> str:
    digest = hashlib.sha256()
    for path in sorted(
        glob.glob(os.path.join(glob.escape(os.path.dirname(__file__)), "**", "*.py"), recursive=True)
    ):
        with open(path, "rb") as file:
            digest.update(file.read())
    return digest.hexdigest()


# Taken at import, so that it describes the source that this process runs.
DIGEST = _digest()
