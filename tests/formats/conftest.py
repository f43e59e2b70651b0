import pytest

from tensorcomp import formats


@pytest.fixture
def load(tmp_path):
    """Reads text or bytes as a file with the given extension."""

    def load(content, extension, **options):
        path = tmp_path / f"model{extension}"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return formats.read(path, **options)

    return load
