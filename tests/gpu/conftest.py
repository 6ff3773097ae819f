import pytest

pytest.importorskip("triton", reason="Triton is not installed on this platform")
