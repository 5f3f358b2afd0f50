"""Image encoding, for agents that accept images inline in a message."""

import base64
import mimetypes
from pathlib import Path


def encode_image(image_path: str) -> tuple[str, str]:
    """Return the media type and the base64 content of the file at `image_path`."""
    path = Path(image_path).resolve()  # a symlink may not have the suffix of its target
    return mimetypes.types_map[path.suffix.lower()], base64.b64encode(path.read_bytes()).decode()
