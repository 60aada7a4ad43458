import sys

import pytest

from streamdata.errors import ConfigError
from streamdata.format import torchcodec_loader

MISSING = "cannot open shared object file: No such file or directory"
NO_FFMPEG = f"Could not load libtorchcodec. Is FFmpeg installed? libavutil.so.60: {MISSING} "
FAILS_WHEN_USED = f"""
import sys
ffmpeg_major_version = None
decoders = sys.modules["torchcodec.decoders"] = sys.modules[__name__]
def VideoDecoder(source):
    raise RuntimeError({NO_FFMPEG!r})
"""


@pytest.mark.parametrize(
    ("code", "advice"),
    [
        (f"raise RuntimeError({NO_FFMPEG!r})", "apt install ffmpeg"),
        (FAILS_WHEN_USED, "apt install ffmpeg"),
        (f"raise OSError('libnvrtc.so.13: {MISSING}')", "CUDA.*libnvrtc.so.13.*CPU build"),
        (f"raise OSError('No library') from OSError('libcudart.so.13: {MISSING}')", "CUDA"),
        (f"raise RuntimeError('{NO_FFMPEG} libnppicc.so.12: {MISSING}')", "CUDA"),
        (f"raise RuntimeError('{NO_FFMPEG} undefined symbol: torch_x')", "not match.*torch_x"),
        (f"raise RuntimeError('{NO_FFMPEG} libpython3.12.so.1.0: {MISSING}')", "libpython3.12"),
        (f'''raise OSError("{NO_FFMPEG} version `CXXABI_1.3.15' not found")''', "CXXABI_1.3.15"),
        ("import a_package_that_it_needs", "No module named 'a_package_that_it_needs'"),
        ("raise AttributeError('torch has no such thing')", "torch has no such thing"),
        ("raise ModuleNotFoundError(name='torchcodec')", "pip install torchcodec`"),
    ],
)
def test_a_torchcodec_that_does_not_load_is_explained(tmp_path, monkeypatch, code, advice):
    (tmp_path / "torchcodec.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("torchcodec", "torchcodec.decoders"):
        monkeypatch.setitem(sys.modules, name, None)  # So that the stand-in is removed later.
        del sys.modules[name]
    with pytest.raises(ConfigError, match=advice) as refusal:
        torchcodec_loader.decoders()
    assert ("install ffmpeg" in str(refusal.value)) == ("ffmpeg" in advice)
